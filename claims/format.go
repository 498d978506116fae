package claims

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const (
	formatVersion = 1
	// maxRecordSize is what a ConfigMap holds.
	maxRecordSize = 1 << 20
)

// stored is a record as docs/claims.md describes it. Every later release must read it.
type stored struct {
	header
	Claims []Claim `json:"claims"`
}

// header is the part that every format version has.
type header struct {
	Version int    `json:"version"`
	Driver  string `json:"driver"`
	Volume  string `json:"volume"`
}

// encode refuses a record unless it would still fit with every claim at its longest checkpoint,
// so a record that took an acquire can take every release.
func encode(driver string, r Record) (string, error) {
	data, err := json.Marshal(stored{header{formatVersion, driver, r.Volume}, r.Claims})
	if err != nil {
		return "", err
	}
	size := len(data)
	for _, c := range r.Claims {
		size += len(NodeDetached.String()) - len(c.Checkpoint.String())
		if c.Release == "" {
			size += len(`,"release":""`) + releaseIDLength
		}
	}
	if size > maxRecordSize {
		return "", fmt.Errorf("%w: %d claims need %d bytes, and a ConfigMap holds %d", ErrFull, len(r.Claims), size, maxRecordSize)
	}
	return string(data), nil
}

// decode is strict, since writing back a record that it half understood would lose the rest.
// With an error it still returns the volume, if it can tell.
func decode(driver, data string) (Record, error) {
	var s stored
	decoder := json.NewDecoder(strings.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&s)
	if err == nil && strings.TrimSpace(data[decoder.InputOffset():]) != "" {
		err = errors.New("there is text after the record")
	}
	if err != nil {
		_ = json.Unmarshal([]byte(data), &s.header) // a newer version explains the error better
	}
	r := Record{Volume: s.Volume, Claims: s.Claims}
	switch {
	case s.Version > formatVersion:
		err = fmt.Errorf("it has format version %d, and this program reads up to %d", s.Version, formatVersion)
	case err != nil:
	case s.Version < 1:
		err = errors.New("it has no format version")
	case s.Driver != driver:
		err = fmt.Errorf("it belongs to the driver %q", s.Driver)
	case len(s.Claims) == 0:
		err = errors.New("it has no claims")
	default:
		err = r.check()
	}
	if err != nil {
		return Record{Volume: s.Volume}, err
	}
	return r, nil
}
