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

	recordKey = "record.json"
	// ledgerKey holds the attributes that this package adds.
	ledgerKey = "ledger.json"
)

// ledgerAttributes is what ledgerKey holds: for the derivedID of a claim, its attributes without their prefix.
type ledgerAttributes map[string]map[string]string

// stored is a record as docs/reference.md describes it. Every later release must read it.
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

// encode returns a ConfigMap's data. It refuses a record unless it would still fit with every claim at
// its longest checkpoint, so a record that took an acquire can take every release.
func encode(driver string, r Record) (map[string]string, error) {
	claims, ledger := splitAttributes(r.Claims)
	head := header{Version: formatVersion, Driver: driver, Volume: r.Volume}
	record, err := json.Marshal(stored{header: head, Claims: claims})
	if err != nil {
		return nil, err
	}
	data := map[string]string{recordKey: string(record)}
	if len(ledger) > 0 {
		text, err := json.Marshal(ledger)
		if err != nil {
			return nil, err
		}
		data[ledgerKey] = string(text)
	}
	size := len(record) + len(data[ledgerKey])
	for _, c := range r.Claims {
		size += len(NodeDetached.String()) - len(c.Checkpoint.String())
		if c.Release == "" {
			size += len(`,"release":""`) + idLength
		}
	}
	if size > maxRecordSize {
		return nil, fmt.Errorf("%w: %d claims need %d bytes, and a ConfigMap holds %d",
			ErrFull, len(r.Claims), size, maxRecordSize)
	}
	return data, nil
}

func splitAttributes(claims []Claim) ([]Claim, ledgerAttributes) {
	plain := append([]Claim{}, claims...)
	ledger := ledgerAttributes{}
	for i, c := range claims {
		attributes := map[string]string{}
		for key, value := range c.Attributes {
			if name, ok := strings.CutPrefix(key, reservedPrefix); ok {
				attributes[name] = value
			}
		}
		if len(attributes) > 0 {
			ledger[derivedID("", c)] = attributes
			plain[i].Attributes = c.ownAttributes()
		}
	}
	return plain, ledger
}

// decode reads a ConfigMap's data. With an error it still returns the volume, if it can tell.
func decode(driver string, data map[string]string) (Record, error) {
	r, err := decodeRecord(driver, data[recordKey])
	if err != nil || data[ledgerKey] == "" {
		return r, err
	}
	var ledger ledgerAttributes
	if err := json.Unmarshal([]byte(data[ledgerKey]), &ledger); err != nil {
		return Record{Volume: r.Volume}, fmt.Errorf("%s: %w", ledgerKey, err)
	}
	for i := range r.Claims { // an entry without a claim is ignored
		c := &r.Claims[i]
		for name, value := range ledger[derivedID("", *c)] {
			if c.Attributes == nil {
				c.Attributes = map[string]string{}
			}
			c.Attributes[reservedPrefix+name] = value
		}
	}
	return r, nil
}

// decodeRecord is strict, since writing back a record that it half understood would lose the rest.
func decodeRecord(driver, data string) (Record, error) {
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
	case s.Claims == nil:
		err = errors.New("it has no list of claims")
	default:
		err = r.check()
	}
	if err != nil {
		return Record{Volume: s.Volume}, err
	}
	return r, nil
}
