package diagnose

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
	"github.com/csistate/csistate/resize"
)

const (
	fixTheResizeError = "Fix what the error names; the call is retried."
	checkTheResizer   = "Check that the driver's external-resizer runs, " +
		"and read the PVC's Events for an error that it lacks."
)

func (d *diagnosis) checkPVCs() {
	for _, pvc := range d.PVCs {
		if pv := d.PVs[pvc.Spec.VolumeName]; pv != nil && VolumeOf(pv).Driver == "" { // not a CSI volume
			continue
		}
		d.checkExpansion(pvc)
		d.checkModification(pvc)
	}
}

// startOf returns when an operation reached its stage.
func startOf(pvc *corev1.PersistentVolumeClaim, p resize.Progress) start {
	switch {
	case p.Stage == resize.StageInfeasible:
		return atOnce
	case p.Since.IsZero():
		return after(snapshot.LastWrite(pvc))
	default:
		return since(p.Since)
	}
}

// withError ends a sentence.
func withError(p resize.Progress) string {
	if p.Error == "" {
		return "."
	}
	return fmt.Sprintf(", with the error %q.", p.Error)
}

func (d *diagnosis) checkExpansion(pvc *corev1.PersistentVolumeClaim) {
	p := resize.ExpansionProgress(pvc)
	if p.Stage == resize.StageNone {
		return
	}
	f := Finding{Object: snapshot.RefTo(snapshot.PersistentVolumeClaim, pvc), Component: controllerPlugin}
	began := startOf(pvc, p)
	call := "ControllerExpandVolume"
	if p.OnNode {
		f.Component = nodePlugin
		call = "NodeExpandVolume"
	}
	size := pvc.Spec.Resources.Requests.Storage()
	switch {
	case p.Stage == resize.StageInfeasible:
		f.ID = ExpansionInfeasible
		f.Component = pvcOwner
		f.Cause = fmt.Sprintf("%s refuses the expansion to %v", call, size) + withError(p)
		f.Next = fmt.Sprintf("Ask for a size above %v that the driver allows, or fix what the error names.",
			pvc.Status.Capacity.Storage())
	case p.Stage == resize.StageFailing:
		f.ID = ExpansionFailing
		f.Next = fixTheResizeError
		f.Cause = fmt.Sprintf("%s fails for the expansion to %v", call, size) + withError(p)
	case p.OnNode:
		d.checkNodeExpansion(f.Object, began)
		return
	default:
		f.ID = ExpansionStalled
		f.Component = externalResizer
		f.Next = checkTheResizer
		f.Cause = fmt.Sprintf("Its expansion to %v is still %s.", size, p.Stage)
	}
	d.add(began, f)
}

// checkNodeExpansion checks a PVC that waits for NodeExpandVolume, which the kubelet calls only for a Pod.
func (d *diagnosis) checkNodeExpansion(pvc snapshot.Ref, began start) {
	var oldest *snapshot.Workload
	for _, pod := range d.podsOf[pvc] {
		if pod.Active() && (oldest == nil || pod.CreationTimestamp.Before(&oldest.CreationTimestamp)) {
			oldest = pod
		}
	}
	if oldest == nil {
		d.add(began, Finding{
			ID:        ExpansionNeedsPod,
			Object:    pvc,
			Cause:     "Its expansion waits for NodeExpandVolume, but no Pod on a node uses it.",
			Component: pvcOwner,
			Next:      "Start a Pod that mounts it; the kubelet then expands the file system.",
		})
		return
	}
	began.earliest = latest(began.earliest, oldest.CreationTimestamp.Time)
	d.add(began, Finding{
		ID:        ExpansionStalled,
		Object:    pvc,
		Cause:     fmt.Sprintf("Its expansion still waits for NodeExpandVolume on Node %s.", oldest.Node),
		Component: kubelet,
		Next:      "Read the Events of its Pod. A driver that cannot expand a mounted volume needs that Pod restarted.",
	})
}

func latest(a, b time.Time) time.Time { return after(a, b).earliest }

func (d *diagnosis) checkModification(pvc *corev1.PersistentVolumeClaim) {
	p := resize.ModificationProgress(pvc)
	f := Finding{Object: snapshot.RefTo(snapshot.PersistentVolumeClaim, pvc)}
	switch {
	case p.Stage == resize.StageNone:
		return
	case d.lacksClass(p):
		f.ID = ModificationNeedsClass
		f.Component = operator
		f.Cause = fmt.Sprintf("Its modification waits for the VolumeAttributesClass %s, which does not exist.", p.Class)
		f.Next = "Create that class, or have the PVC name another."
	case p.Stage == resize.StageInfeasible:
		f.ID = ModificationInfeasible
		f.Component = pvcOwner
		f.Cause = fmt.Sprintf("ControllerModifyVolume refuses the class %s", p.Class) + withError(p)
		f.Next = "Name a class that the driver accepts in spec.volumeAttributesClassName."
	case p.Stage == resize.StageFailing:
		f.ID = ModificationFailing
		f.Component = controllerPlugin
		f.Next = fixTheResizeError
		f.Cause = fmt.Sprintf("ControllerModifyVolume fails for the class %s", p.Class) + withError(p)
	default:
		f.ID = ModificationStalled
		f.Component = externalResizer
		f.Next = checkTheResizer
		f.Cause = fmt.Sprintf("Its modification to the class %s has not ended.", p.Class)
		if !d.Knows(snapshot.VolumeAttributesClass) { // a missing class may be the cause
			d.skip(ModificationNeedsClass, snapshot.VolumeAttributesClass)
		}
	}
	d.add(startOf(pvc, p), f)
}

// lacksClass relies on the PVC's modifyVolumeStatus if the VolumeAttributesClasses are not known.
func (x *index) lacksClass(p resize.Progress) bool {
	if x.Knows(snapshot.VolumeAttributesClass) {
		return !x.Classes[p.Class]
	}
	return p.Stage == resize.StageWaitingForClass
}
