package claims

// A holderIndex finds the volumes that a holder has claims on.
type holderIndex struct {
	volumes map[Holder]map[string]bool
	holders map[string][]Holder
}

// set replaces what is known of one volume.
func (x *holderIndex) set(r Record) {
	if x.volumes == nil {
		x.volumes = map[Holder]map[string]bool{}
		x.holders = map[string][]Holder{}
	}
	for _, holder := range x.holders[r.Volume] {
		delete(x.volumes[holder], r.Volume)
		if len(x.volumes[holder]) == 0 {
			delete(x.volumes, holder)
		}
	}
	delete(x.holders, r.Volume)
	for _, c := range r.Claims {
		if x.volumes[c.Holder] == nil {
			x.volumes[c.Holder] = map[string]bool{}
		}
		x.volumes[c.Holder][r.Volume] = true
		x.holders[r.Volume] = append(x.holders[r.Volume], c.Holder)
	}
}
