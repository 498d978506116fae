package diagnose

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func podsNamed(pods []*snapshot.Workload) (refs []snapshot.Ref) {
	for _, pod := range pods {
		refs = append(refs, pod.Ref())
	}
	return refs
}

func pvcRef(namespace, name string) snapshot.Ref {
	return snapshot.Ref{Kind: snapshot.PersistentVolumeClaim, Namespace: namespace, Name: name}
}

func pvRef(name string) snapshot.Ref {
	return snapshot.Ref{Kind: snapshot.PersistentVolume, Name: name}
}

func nodeRef(name string) snapshot.Ref { return snapshot.Ref{Kind: snapshot.Node, Name: name} }

func csiNodeRef(name string) snapshot.Ref { return snapshot.Ref{Kind: snapshot.CSINode, Name: name} }

func driverRef(name string) snapshot.Ref { return snapshot.Ref{Kind: snapshot.CSIDriver, Name: name} }

func describe(volume VolumeID) string {
	return fmt.Sprintf("the volume %q of %s", volume.Handle, volume.Driver)
}

// pvcOf returns the name of the PVC in pv's claimRef, or a zero Ref.
func pvcOf(pv *corev1.PersistentVolume) snapshot.Ref {
	if pv == nil || pv.Spec.ClaimRef == nil {
		return snapshot.Ref{}
	}
	return pvcRef(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)
}

// boundTo returns the PVC that is bound to pv, or nil.
func (x *index) boundTo(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	pvc := x.PVCs[pvcOf(pv)]
	if pvc == nil || pvc.Spec.VolumeName != pv.Name || pv.Spec.ClaimRef.UID != "" && pv.Spec.ClaimRef.UID != pvc.UID {
		return nil
	}
	return pvc
}

func (x *index) pvOf(pvc snapshot.Ref) *corev1.PersistentVolume {
	if x.PVCs[pvc] == nil {
		return nil
	}
	return x.PVs[x.PVCs[pvc].Spec.VolumeName]
}

// driverOf returns the driver of a PVC's volume or, if it has none yet, its provisioner. It may return "".
func (x *index) driverOf(ref snapshot.Ref) string {
	pvc := x.PVCs[ref]
	switch {
	case pvc == nil:
		return ""
	case pvc.Spec.VolumeName != "":
		return x.volumes[pvc.Spec.VolumeName].Driver
	case provisionerOf(pvc) != "":
		return provisionerOf(pvc)
	case x.StorageClasses[classOf(pvc)] != nil:
		return x.StorageClasses[classOf(pvc)].Provisioner
	}
	return ""
}

// driversOf returns the CSI drivers of a Pod's volumes. The provisioner of a PVC that has no PV need not be one.
func (x *index) driversOf(pod *snapshot.Workload) []string {
	drivers := slices.Clone(pod.InlineDrivers)
	for _, name := range pod.PVCs {
		if pv := x.pvOf(pvcRef(pod.Namespace, name)); pv != nil && x.volumes[pv.Name].Driver != "" {
			drivers = append(drivers, x.volumes[pv.Name].Driver)
		}
	}
	slices.Sort(drivers)
	return slices.Compact(drivers)
}

// needsAttach reports whether a driver's volumes are known to get VolumeAttachments.
func (x *index) needsAttach(driver string) bool {
	if d := x.CSIDrivers[driver]; d != nil {
		return ptr.Deref(d.Spec.AttachRequired, true)
	}
	return driver != "" && (x.Knows(snapshot.CSIDriver) || x.attaching.Has(driver))
}

// attachmentsOf returns the attachments of pv's volume, also those that name another PV of the same handle.
func (x *index) attachmentsOf(pv *corev1.PersistentVolume) []*attachment {
	volume := x.volumes[pv.Name]
	others := slices.DeleteFunc(slices.Clone(x.attachmentsOfPV[pv.Name]), func(a *attachment) bool {
		return volume.Handle != "" && a.VolumeID == volume
	})
	return append(others, x.attachmentsOfVolume[volume]...)
}

// attachmentOn returns the attachment of pv's volume on a node, or nil.
func (x *index) attachmentOn(pv *corev1.PersistentVolume, node string) *attachment {
	if a := x.attachmentAt[place{x.volumes[pv.Name], node}]; a != nil {
		return a
	}
	attachments := x.attachmentsOfPV[pv.Name]
	if i := slices.IndexFunc(attachments, func(a *attachment) bool { return a.node == node }); i >= 0 {
		return attachments[i]
	}
	return nil
}

// singleNode reports whether no PV of pv's volume allows several nodes.
func (x *index) singleNode(pv *corev1.PersistentVolume) bool {
	return !multiNode(pv.Spec.AccessModes) && !x.multiNode.Has(x.volumes[pv.Name])
}

// blockingAttachment returns the attachment that keeps a single-node volume from a node that has none, or nil.
func (x *index) blockingAttachment(pv *corev1.PersistentVolume) *attachment {
	for _, attachments := range [][]*attachment{x.attachmentsOfPV[pv.Name], x.attachmentsOfVolume[x.volumes[pv.Name]]} {
		if len(attachments) > 0 && x.singleNode(pv) {
			return attachments[0]
		}
	}
	return nil
}

// A demand is what is known of the Pods of a volume on a node.
type demand struct {
	pods      []*snapshot.Workload // those that have not finished
	known     bool                 // whether there can be no others
	leaving   snapshot.Ref         // one of them that is being deleted
	lastEnded time.Time            // when one of those that have finished was last written
}

func (x *index) demandAt(at place) demand {
	d := x.demands[at]
	d.known = len(x.pvsOf[at.VolumeID]) > 0 && !x.podsUnknown.Has(at.VolumeID)
	return d
}

// none reports whether it is known that no Pod needs the volume there.
func (d demand) none() bool { return d.known && len(d.pods) == 0 }

func unfinished(pods []*snapshot.Workload) []*snapshot.Workload {
	return slices.DeleteFunc(slices.Clone(pods), (*snapshot.Workload).Finished)
}
