package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const (
	pvProtection         = "kubernetes.io/pv-protection"
	provisionerFinalizer = "external-provisioner.volume.kubernetes.io/finalizer"
)

// checkPVs finds the PVs that are stuck in provisioning, reclaim or deletion.
func (d *diagnosis) checkPVs() {
	for _, pv := range d.PVs {
		unused := d.checkFinalizer(pv)
		changed := after(snapshot.LastWrite(pv))
		if pv.Status.LastPhaseTransitionTime != nil {
			changed = since(pv.Status.LastPhaseTransitionTime.Time)
		}
		switch phase := pv.Status.Phase; {
		case pv.DeletionTimestamp != nil:
			if !unused && !d.isBound(pv) {
				d.pvTerminating(pv)
			}
		case phase == corev1.VolumeFailed:
			f := Finding{ID: PVFailed, Object: pvRef(pv.Name), Component: operator}
			f.Cause = fmt.Sprintf("Its reclaim has failed: %q.", pv.Status.Message)
			f.Next = "Fix what the error names, or delete the volume in the storage system and then the PV."
			f.blame(d.volumes[pv.Name].Driver, pv.Status.Message, pv.Name, d.volumes[pv.Name].Handle)
			d.add(changed, f)
		case phase == corev1.VolumeReleased && deletes(pv):
			f := Finding{ID: PVNotReclaimed, Object: pvRef(pv.Name)}
			f.Cause = "It is Released with the reclaim policy Delete, but its volume has not been deleted."
			d.awaitsDeleteVolume(&f, pv)
			d.add(changed, f)
		case phase == corev1.VolumePending, phase == "":
			d.stalePhase(pv, since(pv.CreationTimestamp.Time), "It is still Pending.")
		case phase == corev1.VolumeBound && !d.isBound(pv) && d.find(pvcOf(pv), "", PVCPending, PVCLost) == nil:
			cause := fmt.Sprintf("It is still Bound, but %v is gone.", pvcOf(pv))
			d.stalePhase(pv, after(snapshot.LastWrite(pv)), cause)
		}
	}
}

func (d *diagnosis) stalePhase(pv *corev1.PersistentVolume, began start, cause string) {
	d.add(began, Finding{
		ID:        PVPhaseStale,
		Object:    pvRef(pv.Name),
		Cause:     cause,
		Component: pvController,
		Next:      checkTheManager,
		shared:    idleManager,
	})
}

// awaitsDeleteVolume says who must act for a PV that waits for its provisioner, which waits for each detach.
func (d *diagnosis) awaitsDeleteVolume(f *Finding, pv *corev1.PersistentVolume) {
	driver := d.volumes[pv.Name].Driver
	events := d.evidenceOf(snapshot.PersistentVolume, pv, time.Time{})
	f.Cause += events.String()
	f.causedBy = d.detachFault(pv)
	f.Component = externalProvisioner
	f.Next = fmt.Sprintf(checkTheSidecar, externalProvisioner, cmp.Or(driver, "its driver"))
	f.shared = idleController(driver)
	if events.failure {
		f.Component = controllerPlugin
		f.Next = fixTheError
		f.blame(driver, events.Message, pv.Name, d.volumes[pv.Name].Handle)
	}
}

// detachFault returns the finding that keeps a PV's volume on a node, or nil.
func (d *diagnosis) detachFault(pv *corev1.PersistentVolume) (fault *Finding) {
	for _, a := range d.attachmentsOfPV[pv.Name] {
		fault = cmp.Or(fault, d.attachmentFault(a), d.unmountFault(a.place))
	}
	return fault
}

func (d *diagnosis) pvTerminating(pv *corev1.PersistentVolume) {
	f := Finding{
		ID:     PVTerminating,
		Object: pvRef(pv.Name),
		Cause:  fmt.Sprintf("It is being deleted, but the finalizers %q block that.", pv.Finalizers),
	}
	others := slices.DeleteFunc(slices.Clone(pv.Finalizers), func(name string) bool { return name == pvProtection })
	switch attachments := d.attachmentsOfPV[pv.Name]; {
	case len(attachments) > 0:
		f.Cause += fmt.Sprintf(" It is still attached to Node %s.", attachments[0].node)
		f.Component = attachDetachController
		f.Next = "It is deleted once no Pod there has it mounted and it is detached."
		f.causedBy = d.detachFault(pv)
	case slices.Contains(others, provisionerFinalizer):
		d.awaitsDeleteVolume(&f, pv)
	case len(others) > 0:
		f.Component = finalizerOwner
		f.Next = seeTheFinalizer
		f.shared = idleFinalizer(others[0])
	default:
		f.Component = "PV protection controller"
		f.Next = checkTheManager
		f.shared = idleManager
	}
	d.add(since(snapshot.LastRequest(pv)), f)
}

// checkFinalizer reports whether the attacher's finalizer is known to keep a PV for nothing.
func (d *diagnosis) checkFinalizer(pv *corev1.PersistentVolume) bool {
	volume := d.volumes[pv.Name]
	if !attach.NeedsRelease(pv, volume.Driver) || len(d.attachmentsOfPV[pv.Name]) > 0 {
		return false
	}
	f := Finding{
		ID:        PVFinalizerUnused,
		Object:    pvRef(pv.Name),
		Cause:     "It is being deleted and no VolumeAttachment names it, but it still has the attacher's finalizer.",
		Component: externalAttacher,
		shared:    idleController(volume.Driver),
	}
	// Someone may have removed the VolumeAttachment by hand. The PV is then the last record of the handle.
	switch {
	case !d.Knows(snapshot.Node):
		f.Next = "Check that no Node lists the volume, and that the driver's attacher runs."
	case d.onSomeNode.Has(volume), len(d.records[volume]) > 0:
		f.Next = fmt.Sprintf("Keep the finalizer while a Node or the driver's ledger still lists %s.", describe(volume))
	default:
		f.Next = "If the driver's attacher no longer runs, remove the finalizer:"
		f.Command = d.repairCommand(f.Object)
		f.Repairable = true
	}
	d.add(since(snapshot.LastRequest(pv)), f)
	return d.Knows(snapshot.VolumeAttachment)
}
