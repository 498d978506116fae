package claims

import (
	"iter"
	"slices"
)

// A draft is a record that is being edited. It copies the claims on first use. Their attributes stay
// shared, so an edit replaces that map and never changes it.
type draft struct {
	base    Record
	changed bool

	claims []Claim // with those that were removed, as Freed
	index  map[identity]int
	byNode map[string][]int
}

func (d *draft) Changed() bool { return d.changed }

func (d *draft) load() {
	if d.index != nil {
		return
	}
	d.claims = make([]Claim, 0, len(d.base.Claims)+1)
	d.index = make(map[identity]int, len(d.base.Claims))
	d.byNode = make(map[string][]int, len(d.base.Claims))
	for _, c := range d.base.Claims {
		d.add(c)
	}
}

func (d *draft) add(c Claim) {
	d.index[c.identity()] = len(d.claims)
	d.byNode[c.NodeID] = append(d.byNode[c.NodeID], len(d.claims))
	d.claims = append(d.claims, c)
}

// find returns the claim with the same holder and node ID as c.
func (d *draft) find(c Claim) (Claim, bool) {
	d.load()
	i, ok := d.index[c.identity()]
	if !ok || d.claims[i].Checkpoint == Freed {
		return Claim{}, false
	}
	return d.claims[i], true
}

// set adds c, or puts it in place of the claim with the same holder and node ID.
func (d *draft) set(c Claim) {
	d.load()
	d.changed = true
	if i, ok := d.index[c.identity()]; ok {
		d.claims[i] = c
	} else {
		d.add(c)
	}
}

func (d *draft) remove(c Claim) {
	c.Checkpoint = Freed
	d.set(c)
}

// all yields the claims, for reading. It leaves out those that the loop adds.
func (d *draft) all() iter.Seq[*Claim] {
	d.load()
	return func(yield func(*Claim) bool) {
		for i := range d.claims {
			if d.claims[i].Checkpoint != Freed && !yield(&d.claims[i]) {
				return
			}
		}
	}
}

// on yields the claims on one node, for reading.
func (d *draft) on(nodeID string) iter.Seq[*Claim] {
	d.load()
	return func(yield func(*Claim) bool) {
		for _, i := range d.byNode[nodeID] {
			if d.claims[i].Checkpoint != Freed && !yield(&d.claims[i]) {
				return
			}
		}
	}
}

// record ends the editing.
func (d *draft) record() Record {
	claims := slices.DeleteFunc(d.claims, func(c Claim) bool { return c.Checkpoint == Freed })
	return Record{Volume: d.base.Volume, Version: d.base.Version, Claims: claims}
}
