package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func (d *diagnosis) checkVolumes() {
	for _, pv := range d.PVs {
		d.checkFinalizer(pv)
		// Several PVs of one handle get one finding.
		if same := d.pvsOf[VolumeOf(pv)]; len(same) == 0 || same[0] == pv {
			d.checkMultiAttach(pv)
		}
	}
}

// singleNode reports whether no PV of pv's volume allows several nodes.
func (x *index) singleNode(pv *corev1.PersistentVolume) bool {
	multiNode := func(pv *corev1.PersistentVolume) bool { return attach.MultiNode(pv.Spec.AccessModes) }
	return !multiNode(pv) && !slices.ContainsFunc(x.pvsOf[VolumeOf(pv)], multiNode)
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
		if a.state() == attach.Attached {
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
		Object: snapshot.RefTo(snapshot.PersistentVolume, pv),
		Cause: fmt.Sprintf("Its access modes allow one node, but it %s attached to the Nodes %s.",
			verb, strings.Join(sets.List(nodes), " and ")),
		Component: operator,
		Next: "Stop its Pods on all nodes but one, since two writers corrupt a file system, " +
			"and check that the volume detaches from the others.",
	})
}

func (d *diagnosis) checkFinalizer(pv *corev1.PersistentVolume) {
	ref := snapshot.RefTo(snapshot.PersistentVolume, pv)
	volume := VolumeOf(pv)
	if !attach.NeedsRelease(pv, volume.Driver) || len(d.attachmentsOfPV[pv.Name]) > 0 {
		return
	}
	f := Finding{
		ID:        PVFinalizerUnused,
		Object:    ref,
		Cause:     "It is being deleted and no VolumeAttachment names it, but it still has the attacher's finalizer.",
		Component: externalAttacher,
	}
	// Someone may have removed the VolumeAttachment by hand. The PV is then the last record of the handle.
	switch {
	case !d.Knows(snapshot.Node):
		f.Next = "Check that no Node lists the volume, and that the driver's attacher runs."
	case d.onSomeNode.Has(volume), len(d.records[volume]) > 0:
		f.Next = fmt.Sprintf("Keep the finalizer while a Node or a claim still has %s.", describe(volume))
	default:
		f.Next = "If the driver's attacher no longer runs, release it."
		f.Command = d.kubectl("csistate", "repair", argument(ref))
		f.Repairable = true
	}
	d.add(since(snapshot.LastRequest(pv)), f)
}
