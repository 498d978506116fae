package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/progress"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkResizes checks the expansions and modifications of CSI volumes.
func (d *diagnosis) checkResizes() {
	for ref, pvc := range d.PVCs {
		if d.pvOf(ref) == nil || d.driverOf(ref) != "" {
			d.checkExpansion(ref, pvc)
			d.checkModification(ref, pvc)
		}
	}
}

// startOf returns when an operation reached its stage.
func startOf(pvc *corev1.PersistentVolumeClaim, p progress.Report) start {
	switch {
	case p.Stage == progress.Infeasible:
		return atOnce
	case p.Since.IsZero():
		return after(snapshot.LastWrite(pvc))
	default:
		return since(p.Since)
	}
}

// withError ends a sentence.
func withError(p progress.Report) string {
	if p.Error == "" {
		return "."
	}
	return fmt.Sprintf(", with the error %q.", p.Error)
}

// resizeEvidence returns a PVC's latest Warning if its reason has a word. A timeout is recorded nowhere else.
func (x *index) resizeEvidence(pvc *corev1.PersistentVolumeClaim, p progress.Report, word string) evidence {
	events := x.evidenceOf(snapshot.PersistentVolumeClaim, pvc, p.Since)
	if !events.failure || !strings.Contains(events.Reason, word) {
		return evidence{unknown: events.unknown}
	}
	return events
}

// blameTheResizer says who must act for a call of the controller plugin that has this error, or none.
func (d *diagnosis) blameTheResizer(f *Finding, message string) {
	driver, pv := d.driverOf(f.Object), d.PVCs[f.Object].Spec.VolumeName
	f.Component = externalResizer
	f.Next = fmt.Sprintf(checkTheSidecar, externalResizer, cmp.Or(driver, "its driver"))
	f.shared = idleController(driver)
	if message != "" {
		f.Component = controllerPlugin
		f.Next = fixTheError
		f.blame(driver, message, pv, d.volumes[pv].Handle)
	}
}

// inUseError matches the refusal to expand a volume that is in use: the driver's, and then external-resizer's.
var inUseError = regexp.MustCompile(`FailedPrecondition|offline expansion`)

func (d *diagnosis) checkExpansion(ref snapshot.Ref, pvc *corev1.PersistentVolumeClaim) {
	p := progress.OfExpansion(pvc)
	if p.Stage == progress.None {
		return
	}
	pods := slices.DeleteFunc(slices.Clone(d.podsOf[ref]), func(pod *snapshot.Workload) bool { return !pod.Active() })
	if p.OnNode {
		d.checkNodeExpansion(pvc, p, pods)
		return
	}
	f := Finding{Object: ref}
	size := pvc.Spec.Resources.Requests.Storage()
	events := d.resizeEvidence(pvc, p, "Resize")
	switch p.Stage {
	case progress.Infeasible:
		f.ID = ExpansionInfeasible
		f.Component = pvcOwner
		f.Cause = fmt.Sprintf("ControllerExpandVolume refuses the expansion to %v", size) + withError(p)
		f.Next = fmt.Sprintf("Ask for a size above %v that the driver allows, or fix what the error names.",
			pvc.Status.Capacity.Storage())
	case progress.Failing:
		f.ID = ExpansionFailing
		f.Cause = fmt.Sprintf("ControllerExpandVolume fails for the expansion to %v", size) + withError(p)
		d.blameTheResizer(&f, p.Error)
	default:
		f.ID = ExpansionStalled
		f.Cause = fmt.Sprintf("Its expansion to %v is still %s.%v", size, p.Stage, events)
		d.blameTheResizer(&f, events.Message)
	}
	if p.Stage != progress.Infeasible && len(pods) > 0 && inUseError.MatchString(cmp.Or(p.Error, events.Message)) {
		f.Cause += " The driver does not expand it while it is in use by the " + describePods(pods) + "."
		f.Component = pvcOwner
		f.Next = "Stop each Pod that uses it (scale its workload to zero) until the PV has the new size."
		f.shared = sharedCause{}
	}
	d.add(startOf(pvc, p), f)
}

// checkNodeExpansion checks a PVC that waits for NodeExpandVolume, which the kubelet calls only for a Pod.
func (d *diagnosis) checkNodeExpansion(
	pvc *corev1.PersistentVolumeClaim, p progress.Report, pods []*snapshot.Workload,
) {
	f := Finding{Object: snapshot.RefTo(snapshot.PersistentVolumeClaim, pvc), Component: nodePlugin}
	began := startOf(pvc, p)
	size := pvc.Spec.Resources.Requests.Storage()
	switch {
	case p.Stage == progress.Infeasible:
		f.ID = ExpansionInfeasible
		f.Cause = fmt.Sprintf("NodeExpandVolume refuses the expansion to %v", size) + withError(p)
		f.Next = "Fix what the error names on the node; external-resizer then has the kubelet try again. " +
			"A lower request cannot undo what ControllerExpandVolume has done."
	case p.Stage == progress.Failing:
		f.ID = ExpansionFailing
		f.Cause = fmt.Sprintf("NodeExpandVolume fails for the expansion to %v", size) + withError(p)
		f.Next = fixTheError
		if strings.Contains(p.Error, "FailedPrecondition") { // after which CSI forbids a retry
			f.Component = pvcOwner
			f.Next = "The kubelet calls it again only when it next mounts the volume, so restart each Pod that uses it."
			d.offerARestart(&f, pods)
		} else {
			f.blame(d.driverOf(f.Object), p.Error, pvc.Spec.VolumeName)
		}
	case len(pods) == 0 && !d.KnowsIn(snapshot.Pod, pvc.Namespace):
		f.ID = ExpansionStalled
		f.Cause = "Its expansion still waits for NodeExpandVolume. Its Pods are unknown, since " +
			d.WhyUnknown(snapshot.Pod) + "."
		f.Component = kubelet
		f.Next = "Start a Pod that mounts it, or read the Events of the one that does."
	case len(pods) == 0:
		f.ID = ExpansionNeedsPod
		f.Cause = "Its expansion waits for NodeExpandVolume, but no Pod on a node uses it."
		f.Component = pvcOwner
		f.Next = "Start a Pod that mounts it; the kubelet then expands the file system."
	default:
		pod := oldest(pods)
		began.earliest = latest(began.earliest, pod.CreationTimestamp.Time)
		events := d.evidenceOf(snapshot.Pod, pod, began.earliest)
		f.ID = ExpansionStalled
		f.Cause = fmt.Sprintf("Its expansion still waits for NodeExpandVolume on Node %s, for %v.%v",
			pod.Node, pod.Ref(), events)
		f.Component = kubelet
		f.Next = "Read that kubelet's log. If it has FailedPrecondition, which Kubernetes 1.29 records nowhere else, " +
			"restart each Pod that uses the PVC."
		f.causedBy = d.nodeFault(pod.Node, d.driverOf(f.Object))
		d.offerARestart(&f, pods)
	}
	d.add(began, f)
}

func (d *diagnosis) offerARestart(f *Finding, pods []*snapshot.Workload) {
	if len(pods) == 1 {
		f.Next += " If a controller will recreate the Pod:"
		f.Command = d.deleteCommand(pods[0].Ref())
	}
}

func (d *diagnosis) checkModification(ref snapshot.Ref, pvc *corev1.PersistentVolumeClaim) {
	p := progress.OfModification(pvc)
	f := Finding{Object: ref}
	switch {
	case p.Stage == progress.None:
		return
	case d.lacksClass(p):
		f.ID = ModificationNeedsClass
		f.Component = operator
		f.Cause = fmt.Sprintf("Its modification waits for the VolumeAttributesClass %s, which does not exist.", p.Class)
		f.Next = "Create that class, or have the PVC name another."
		f.shared = sharedCause{
			subject: subject{object: snapshot.Ref{Kind: snapshot.VolumeAttributesClass, Name: p.Class}},
			cause:   "It does not exist, and PVCs wait for it.",
			next:    "Create it, or have the PVCs name another.",
		}
	case p.Stage == progress.Infeasible:
		f.ID = ModificationInfeasible
		f.Component = pvcOwner
		f.Cause = fmt.Sprintf("ControllerModifyVolume refuses the class %s", p.Class) + withError(p)
		f.Next = "Name a class that the driver accepts in spec.volumeAttributesClassName."
	case p.Stage == progress.Failing:
		f.ID = ModificationFailing
		f.Cause = fmt.Sprintf("ControllerModifyVolume fails for the class %s", p.Class) + withError(p)
		d.blameTheResizer(&f, p.Error)
	default:
		events := d.resizeEvidence(pvc, p, "Modify")
		f.ID = ModificationStalled
		f.Cause = fmt.Sprintf("Its modification to the class %s has not finished.%v", p.Class, events)
		d.blameTheResizer(&f, events.Message)
		if !d.Knows(snapshot.VolumeAttributesClass) { // a missing class may be the cause
			d.skip(ModificationNeedsClass, snapshot.VolumeAttributesClass)
		}
	}
	d.add(startOf(pvc, p), f)
}

// lacksClass relies on the PVC's modifyVolumeStatus if the VolumeAttributesClasses are not known.
func (x *index) lacksClass(p progress.Report) bool {
	if x.Knows(snapshot.VolumeAttributesClass) {
		return !x.Classes[p.Class]
	}
	return p.Stage == progress.WaitingForClass
}
