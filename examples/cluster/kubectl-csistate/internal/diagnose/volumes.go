package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkBoundPVs finds what is wrong with the PVs that Pods may use, which can explain a failing attach.
func (d *diagnosis) checkBoundPVs() {
	for name, pv := range d.PVs {
		if d.isBound(pv) && pv.DeletionTimestamp != nil {
			d.deletedWhileBound(pv)
		}
		// Several PVs of one handle get one finding.
		if same := d.pvsOf[d.volumes[name]]; len(same) == 0 || same[0] == pv {
			d.checkHandle(same)
			d.checkMultiAttach(pv)
		}
	}
}

// isBound goes by the PV's phase if its PVC is unknown.
func (x *index) isBound(pv *corev1.PersistentVolume) bool {
	if x.KnowsIn(snapshot.PersistentVolumeClaim, pvcOf(pv).Namespace) {
		return x.boundTo(pv) != nil
	}
	return pv.Status.Phase == corev1.VolumeBound
}

func (d *diagnosis) deletedWhileBound(pv *corev1.PersistentVolume) {
	pods := unfinished(d.podsOf[pvcOf(pv)])
	d.add(since(snapshot.LastRequest(pv)), Finding{
		ID:     PVTerminating,
		Object: pvRef(pv.Name),
		Cause: fmt.Sprintf("It is being deleted while it is bound to %v%s, so it can be attached to no other node.",
			pvcOf(pv), when(len(pods) > 0, " for the "+describePods(pods))),
		Component: operator,
		Next: "A deletion cannot be undone. If the data is still wanted, set its reclaim policy to Retain, " +
			"save it, and create it and the PVC again once both are deleted. Otherwise delete the PVC.",
		causedBy: d.find(pvcOf(pv), "", PVCTerminating),
	})
}

// deletes reports whether a PV's reclaim deletes its volume.
func deletes(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// checkHandle allows several PVs of a volume that is for several nodes, and that none of them would delete.
func (d *diagnosis) checkHandle(same []*corev1.PersistentVolume) {
	var refs []snapshot.Ref
	var created []time.Time
	for _, pv := range same {
		if pv.Status.Phase != corev1.VolumeReleased || deletes(pv) {
			refs = append(refs, pvRef(pv.Name))
			created = append(created, pv.CreationTimestamp.Time)
		}
	}
	if len(refs) < 2 || !d.singleNode(same[0]) && !slices.ContainsFunc(same, deletes) {
		return
	}
	d.add(since(created...), Finding{
		ID:     PVDuplicateHandle,
		Object: pvRef(same[0].Name),
		Cause: fmt.Sprintf("The PersistentVolumes %s are all %s, so their Pods share one disk, and reclaiming one "+
			"can delete the data of the rest.", FirstOf(refs), describe(d.volumes[same[0].Name])),
		Component: operator,
		Next:      "Set the reclaim policy of each to Retain, and then delete all but one.",
	})
}

func (d *diagnosis) checkMultiAttach(pv *corev1.PersistentVolume) {
	if !d.singleNode(pv) {
		return
	}
	possible, certain := sets.New[string](), sets.New[string]()
	var requests []time.Time
	for _, a := range d.attachmentsOf(pv) {
		if a.mayBeAttached() {
			possible.Insert(a.node)
			requests = append(requests, snapshot.LastRequest(a))
		}
		if a.isAttached() {
			certain.Insert(a.node)
		}
	}
	if len(possible) < 2 {
		return
	}
	began := since(requests...)
	verb := "may be"
	nodes := possible
	if len(certain) > 1 {
		began = atOnce
		verb = "is"
		nodes = certain
	}
	d.add(began, Finding{
		ID:     VolumeMultiAttached,
		Object: pvRef(pv.Name),
		Cause: fmt.Sprintf("Its access modes allow one node, but it %s attached to the Nodes %s.",
			verb, strings.Join(sets.List(nodes), " and ")),
		Component: operator,
		Next: "Stop its Pods on all nodes but one, since two writers corrupt a file system, " +
			"and check that the volume detaches from the others.",
	})
}
