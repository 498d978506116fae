package claims

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
)

// This file holds what a Ledger adds to a record. It uses only the fields of format version 1, so
// every Store keeps it. docs/claims.md describes it.

// The attributes of a claim that Ledger.Publish made.
const (
	ledgerPrefix  = "csistate/"
	accessModeKey = ledgerPrefix + "accessMode"
	readOnlyKey   = ledgerPrefix + "readOnly"
	publishKey    = ledgerPrefix + "publish" // the ID of the latest publish
	pendingKey    = ledgerPrefix + "pending" // present while a publish may be on its way
)

// The kinds of the holders that a Ledger makes up.
const (
	// publishKind holds a publication that names no holder.
	publishKind = "ControllerPublishVolume"
	// fenceKind holds a fence: an entry that needs no release, and only keeps claims off its node
	// while an unpublish may be on its way there.
	fenceKind = "ControllerUnpublishVolume"
)

// allNodes is the node ID of a fence around every node.
const allNodes = "*"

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

func fenceHolder() Holder { return Holder{Kind: fenceKind, Name: "fence"} }

func newFence(nodeID, id string) Claim {
	return Claim{Holder: fenceHolder(), NodeID: nodeID, Checkpoint: NodeDetached, Release: id}
}

func (c *Claim) isFence() bool { return c.Checkpoint == NodeDetached && c.Holder == fenceHolder() }

// covers reports whether c is on a node, or is a fence around all.
func (c *Claim) covers(nodeID string) bool {
	return c.NodeID == nodeID || c.NodeID == allNodes && c.isFence()
}

func (c *Claim) isPending() bool { return c.Checkpoint == Held && c.Attributes[pendingKey] != "" }

// settled returns c with no publish pending.
func (c Claim) settled() Claim {
	if _, ok := c.Attributes[pendingKey]; ok {
		c.Attributes = maps.Clone(c.Attributes)
		delete(c.Attributes, pendingKey)
	}
	return c
}

// ownAttributes returns the attributes that are the caller's.
func (c Claim) ownAttributes() map[string]string {
	own := maps.Clone(c.Attributes)
	maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, ledgerPrefix) })
	return own
}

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
