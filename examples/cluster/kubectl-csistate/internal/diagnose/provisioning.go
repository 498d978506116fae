package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const (
	selectedNode  = "volume.kubernetes.io/selected-node"
	noProvisioner = "kubernetes.io/no-provisioner"
)

func classOf(pvc *corev1.PersistentVolumeClaim) string {
	return cmp.Or(pvc.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(pvc.Spec.StorageClassName, ""))
}

// provisionerOf returns the provisioner that the PersistentVolume controller has handed a PVC to, if it has.
func provisionerOf(pvc *corev1.PersistentVolumeClaim) string {
	return cmp.Or(
		pvc.Annotations["volume.kubernetes.io/storage-provisioner"],
		pvc.Annotations["volume.beta.kubernetes.io/storage-provisioner"])
}

func (d *diagnosis) pvcPending(ref snapshot.Ref, pvc *corev1.PersistentVolumeClaim) {
	name, pods := classOf(pvc), unfinished(d.podsOf[ref])
	class := d.StorageClasses[name]
	events := d.evidenceOf(snapshot.PersistentVolumeClaim, pvc, time.Time{})
	began := since(pvc.CreationTimestamp.Time)
	late := events.Reason == "WaitForFirstConsumer" || events.Reason == "WaitForPodScheduled"
	if class != nil {
		late = ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	}
	if (late || pvc.Annotations[selectedNode] != "") && len(pods) > 0 {
		began = since(began.earliest, oldest(pods).CreationTimestamp.Time)
	}
	f := Finding{ID: PVCPending, Object: ref, Component: pvcOwner}
	switch driver := d.driverOf(ref); {
	case pvc.Spec.VolumeName != "":
		d.notBoundToItsPV(&f, pvc)
	case name == "":
		f.Cause = "It has no StorageClass, and no PersistentVolume has been bound to it." + events.String()
		f.Next = "Create a PersistentVolume that fits, or a default StorageClass."
		f.shared = waitingForClass("(none)", "PVCs have no StorageClass, and no PersistentVolume fits them.", f.Next)
	case class == nil && d.Knows(snapshot.StorageClass):
		f.Cause = fmt.Sprintf("Its StorageClass %s does not exist, and no PersistentVolume has been bound to it.", name)
		f.Component = operator
		f.Next = "Create the StorageClass " + name + ", or a PersistentVolume of that class."
		f.shared = waitingForClass(name, "It does not exist, and PVCs wait for it.", f.Next)
	case events.failure && events.Reason != "FailedBinding":
		f.Cause = "Its provisioning fails." + events.String()
		f.Component = controllerPlugin
		f.Next = fixTheError
		f.blame(driver, events.Message, string(pvc.UID))
	case late && pvc.Annotations[selectedNode] == "":
		if !slices.ContainsFunc(pods, (*snapshot.Workload).Active) { // a Pod that cannot be scheduled says so itself
			return
		}
		f.Cause = "It is bound once the scheduler picks a node, but its Pod was given a nodeName without the scheduler."
		f.Next = "Create the Pod again, with a nodeSelector in place of its nodeName."
	case driver == noProvisioner:
		f.Cause = "Its StorageClass has no provisioner, and no PersistentVolume has been bound to it." + events.String()
		f.Component = operator
		f.Next = "Create a PersistentVolume of that class that fits."
		f.shared = waitingForClass(name, "It has no provisioner, and no PersistentVolume fits its PVCs.", f.Next)
	case isPopulated(pvc):
		source := pvc.Spec.DataSourceRef
		f.Cause = fmt.Sprintf("It waits for the populator of %s %s.%v", source.Kind, source.Name, events)
		f.Component = "volume populator"
		f.Next = "Read that object's status and Events, and check that its populator runs."
		cause := "PVCs wait for the populator of " + source.Kind + "."
		f.shared = sharedCause{subject{componentRef(f.Component), source.Kind}, cause, "Check that it runs."}
	case driver == "":
		f.Cause = fmt.Sprintf("It is not bound, and its StorageClass %s %s.%v",
			name, d.absence(snapshot.Ref{Kind: snapshot.StorageClass}), events)
		f.Next = "Unless that class waits for a Pod, check that it exists and that its provisioner runs."
		f.shared = waitingForClass(name, "It is unknown, and its PVCs are not bound.", f.Next)
	default:
		began = since(began.earliest, snapshot.LastWrite(pvc)) // which may be the scheduler's choice of a node
		f.Cause = fmt.Sprintf("The provisioner %s has not created its volume.%v", driver, events)
		f.Component = externalProvisioner
		f.Next = fmt.Sprintf(checkTheSidecar, externalProvisioner, driver)
		f.shared = idleController(driver)
	}
	d.add(began, f)
}

func waitingForClass(name, cause, next string) sharedCause {
	return sharedCause{subject{snapshot.Ref{Kind: snapshot.StorageClass, Name: name}, cause}, cause, next}
}

// isPopulated reports whether a PVC's data source is one that external-provisioner leaves to another controller.
func isPopulated(pvc *corev1.PersistentVolumeClaim) bool {
	source := pvc.Spec.DataSourceRef
	return source != nil && source.Kind != "VolumeSnapshot" && source.Kind != string(snapshot.PersistentVolumeClaim)
}

func (d *diagnosis) notBoundToItsPV(f *Finding, pvc *corev1.PersistentVolumeClaim) {
	ref := pvRef(pvc.Spec.VolumeName)
	events := d.evidenceOf(snapshot.PersistentVolumeClaim, pvc, time.Time{})
	switch pv := d.PVs[ref.Name]; {
	case pv == nil:
		f.Cause = fmt.Sprintf("It asks for %v, which %s.", ref, d.absence(ref))
		f.Next = "Create that PersistentVolume."
	case pv.Spec.ClaimRef != nil && d.boundTo(pv) == nil:
		f.Cause = fmt.Sprintf("It asks for %v, whose claimRef names another PVC: %s with the UID %s.",
			ref, pvcOf(pv).FullName(), pv.Spec.ClaimRef.UID)
		f.Next = "If that PVC is gone and this one should get its data, remove the PV's claimRef."
	case events.failure:
		f.Cause = fmt.Sprintf("It is not bound to %v, which it asks for.%v", ref, events)
		f.Next = "Make the PVC and the PV agree on the field that the Warning names."
	default:
		f.Cause = fmt.Sprintf("It is not bound to %v, which it asks for.%v", ref, events)
		f.Component = pvController
		f.Next = checkTheManager
		f.shared = idleManager
	}
}
