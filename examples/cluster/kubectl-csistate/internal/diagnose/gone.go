package diagnose

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// findInAnyNamespace gives a Pod or a PVC the namespace in which it exists, or in which another object names it.
func (x *index) findInAnyNamespace(target snapshot.Ref) (snapshot.Ref, error) {
	named := sets.KeySet(x.Pods).Union(sets.KeySet(x.PVCs)).Union(sets.KeySet(x.podsOf))
	for _, pv := range x.PVs {
		named.Insert(pvcOf(pv))
	}
	for _, records := range x.records {
		for _, r := range records {
			named.Insert(r.holders()...)
		}
	}
	var namespaces []string
	for ref := range named {
		if ref.Kind == target.Kind && ref.Name == target.Name {
			namespaces = append(namespaces, ref.Namespace)
		}
	}
	slices.Sort(namespaces)
	if len(namespaces) > 1 {
		return target, fmt.Errorf("%v is in the namespaces %q: choose one with --namespace", target, namespaces)
	}
	if len(namespaces) == 1 {
		target.Namespace = namespaces[0]
	}
	return target, nil
}

func (r *record) holders() (refs []snapshot.Ref) {
	for _, c := range r.Claims {
		h := c.Holder
		refs = append(refs, snapshot.Ref{Kind: snapshot.Kind(h.Kind), Namespace: h.Namespace, Name: h.Name})
	}
	return refs
}

// chainsToward returns the chains of the objects that still name one that the snapshot lacks.
func (e *explainer) chainsToward(gone snapshot.Ref) (chains []Link) {
	switch gone.Kind {
	case snapshot.PersistentVolume:
		for _, ref := range slices.SortedFunc(maps.Keys(e.PVCs), snapshot.Ref.Compare) {
			if e.PVCs[ref].Spec.VolumeName == gone.Name {
				chains = append(chains, e.pvcChains(ref)...)
			}
		}
		if len(chains) == 0 && len(e.attachmentsOfPV[gone.Name]) > 0 {
			chains = []Link{e.pvChain(gone.Name, nil)}
		}
		return chains
	case snapshot.PersistentVolumeClaim:
		for _, pod := range e.podsOf[gone] {
			chains = append(chains, e.podChain(pod, gone.Name))
		}
	}
	link := e.absent(gone)
	for _, name := range slices.Sorted(maps.Keys(e.PVs)) {
		if pv := e.PVs[name]; pvcOf(pv) == gone || e.isHeldBy(e.volumes[name], gone) {
			link.Links = append(link.Links, e.pvChain(name, e.attachmentChains(e.attachmentsOf(pv))))
		}
	}
	if gone.Kind == snapshot.VolumeAttachment {
		for at := range e.listed.Union(e.inUse) {
			if attach.Name(at.Driver, at.Handle, at.node) == gone.Name {
				link.Links = append(link.Links, e.nodeLink(at))
			}
		}
	}
	if len(link.Links) > 0 {
		chains = append(chains, link)
	}
	return chains
}

// isHeldBy reports whether a driver's ledger has a claim of a holder on a volume.
func (x *index) isHeldBy(volume VolumeID, holder snapshot.Ref) bool {
	return slices.ContainsFunc(x.records[volume], func(r *record) bool { return slices.Contains(r.holders(), holder) })
}
