package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const pvcProtection = "kubernetes.io/pvc-protection"

func (d *diagnosis) checkPVCs() {
	for ref, pods := range d.podsOf {
		if d.PVCs[ref] == nil {
			d.pvcMissing(ref, unfinished(pods))
		}
	}
	for ref, pvc := range d.PVCs {
		switch {
		case pvc.DeletionTimestamp != nil:
			d.pvcTerminating(ref, pvc)
		case pvc.Status.Phase == corev1.ClaimBound, pvc.Status.Phase == corev1.ClaimLost:
			d.checkBinding(ref, pvc)
		default:
			d.pvcPending(ref, pvc)
		}
	}
}

func (d *diagnosis) pvcMissing(ref snapshot.Ref, pods []*snapshot.Workload) {
	if len(pods) == 0 {
		return
	}
	if !d.KnowsIn(snapshot.PersistentVolumeClaim, ref.Namespace) {
		d.skip(PVCMissing, snapshot.PersistentVolumeClaim)
		return
	}
	d.add(after(oldest(pods).CreationTimestamp.Time), Finding{
		ID:        PVCMissing,
		Object:    ref,
		Cause:     fmt.Sprintf("It does not exist, but is a volume of the %s.", describePods(pods)),
		Component: "owner of the Pod",
		Next: "Create the PVC, or correct the Pod's claimName. " +
			"For an ephemeral volume, check that kube-controller-manager runs.",
	})
}

func oldest(pods []*snapshot.Workload) *snapshot.Workload {
	return slices.MinFunc(pods, func(a, b *snapshot.Workload) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
}

func (d *diagnosis) checkBinding(ref snapshot.Ref, pvc *corev1.PersistentVolumeClaim) {
	f := Finding{ID: PVCLost, Object: ref, Component: operator}
	switch pv := d.PVs[pvc.Spec.VolumeName]; {
	case pv != nil && pv.Spec.ClaimRef != nil && d.boundTo(pv) == nil:
		f.Cause = fmt.Sprintf("Its %v is bound to another PVC: %s with the UID %s.",
			pvRef(pv.Name), pvcOf(pv).FullName(), pv.Spec.ClaimRef.UID)
		f.Next = "Decide which PVC the data belongs to, and correct the PV's claimRef or delete this PVC."
	case pv == nil && d.Knows(snapshot.PersistentVolume), pvc.Status.Phase == corev1.ClaimLost:
		f.Cause = fmt.Sprintf("It has lost its %v.", pvRef(pvc.Spec.VolumeName))
		f.Next = "Create the PersistentVolume again, with the same name and volume handle."
		f.shared = lostPV(pvc.Spec.VolumeName)
	default:
		return
	}
	d.add(after(snapshot.LastWrite(pvc)), f)
}

func (d *diagnosis) pvcTerminating(ref snapshot.Ref, pvc *corev1.PersistentVolumeClaim) {
	// Each Pod that has a node keeps it, even one that has finished.
	pods := slices.DeleteFunc(slices.Clone(d.podsOf[ref]), func(pod *snapshot.Workload) bool { return pod.Node == "" })
	others := slices.DeleteFunc(slices.Clone(pvc.Finalizers), func(name string) bool { return name == pvcProtection })
	protected := len(others) < len(pvc.Finalizers)
	f := Finding{ID: PVCTerminating, Object: ref}
	switch {
	case protected && len(pods) > 0:
		f.Cause = fmt.Sprintf("It is being deleted, and %s keeps it for the %s.", pvcProtection, describePods(pods))
		f.Pods = podsNamed(pods)
		f.Component = pvcOwner
		f.Next = "It is deleted once no Pod uses it. To keep its data, first set its PV's reclaim policy to Retain."
		f.causedBy = d.find(pods[0].Ref(), "", PodTerminating)
		if len(pods) == 1 && pods[0].Finished() && pods[0].DeletionTimestamp == nil {
			f.Next += " That Pod has finished, so delete it:"
			f.Command = d.deleteCommand(pods[0].Ref())
		} else if len(unfinished(pods)) == 0 {
			f.Next += " Those Pods have finished, but keep it until they are deleted."
		}
	case len(others) > 0:
		f.Cause = fmt.Sprintf("It is being deleted, but the finalizers %q block that.", others)
		f.Component = finalizerOwner
		f.Next = seeTheFinalizer
		f.shared = idleFinalizer(others[0])
	case !d.KnowsIn(snapshot.Pod, ref.Namespace):
		f.Cause = fmt.Sprintf("It is being deleted, and %s keeps it while a Pod uses it. "+
			"The Pods are unknown, since %s.", pvcProtection, d.WhyUnknown(snapshot.Pod))
		f.Component = pvcOwner
		f.Next = "Find the Pod: kubectl describe shows it under Used By."
	default:
		f.Cause = fmt.Sprintf("It is being deleted and no Pod uses it, but %s is still on it.", pvcProtection)
		f.Component = "PVC protection controller"
		f.Next = checkTheManager
		f.shared = idleManager
	}
	d.add(since(snapshot.LastRequest(pvc)), f)
}

func idleFinalizer(name string) sharedCause {
	return sharedCause{
		subject: subject{object: snapshot.Ref{Kind: "Finalizer", Name: name}},
		cause:   "It blocks the deletion of several objects.",
		next:    "Check that the controller that owns this finalizer runs, and read its log.",
	}
}
