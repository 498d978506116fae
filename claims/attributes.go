package claims

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
)

// The attributes that this package adds to a claim. They need only the fields of format version 1, so every
// Store keeps them. docs/reference.md describes them.
const (
	reservedPrefix = "csistate/"

	accessModeKey = reservedPrefix + "accessMode"
	accessTypeKey = reservedPrefix + "accessType"
	readOnlyKey   = reservedPrefix + "readOnly"
	publishKey    = reservedPrefix + "publish" // the ID of the latest publish
	pendingKey    = reservedPrefix + "pending" // present while a publish may be on its way

	callKey        = reservedPrefix + "call" // a callStamp
	systemUUIDKey  = reservedPrefix + "systemUUID"
	nodeMissingKey = reservedPrefix + "nodeMissing" // since when
)

// publishKind is the kind of the holder of a publication that has no other.
const publishKind = "ControllerPublishVolume"

// with returns c with an attribute set or, for an empty value, removed. Claims share their attributes, so it
// makes a new map.
func (c Claim) with(key, value string) Claim {
	if c.Attributes[key] == value {
		return c
	}
	attributes := make(map[string]string, len(c.Attributes)+1)
	maps.Copy(attributes, c.Attributes)
	attributes[key] = value
	if value == "" {
		delete(attributes, key)
	}
	c.Attributes = attributes
	return c
}

// ownAttributes returns the attributes that are the caller's.
func (c Claim) ownAttributes() map[string]string {
	own := maps.Clone(c.Attributes)
	maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, reservedPrefix) })
	return own
}

func (c *Claim) isPending() bool { return c.Checkpoint == Held && c.Attributes[pendingKey] != "" }

// withNoCall returns c without what it says of calls that are on their way.
func (c Claim) withNoCall() Claim { return c.with(pendingKey, "").with(callKey, "") }

// A revision is one state of a claim. Each acquire, and each write that authorizes a call, makes a new one.
type revision struct {
	identity
	checkpoint Checkpoint
	acquired   int64
	id         string // of the release or, before that, of the publish
}

func (c *Claim) revision() revision {
	r := revision{identity: c.identity(), checkpoint: c.Checkpoint, acquired: c.Acquired, id: c.Release}
	if c.Checkpoint == Held {
		r.id = c.Attributes[publishKey]
	}
	return r
}

// idLength is the length of Claim.Release, and of the ID of a publish.
const idLength = 16

func randomID() string {
	var id [idLength / 2]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

// derivedID returns an ID for a claim that differs for each seed.
func derivedID(seed string, c Claim) string {
	h := c.Holder
	text := fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s\x00%s\x00%s", seed, h.Kind, h.Namespace, h.Name, h.UID, c.NodeID)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:idLength/2])
}
