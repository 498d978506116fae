package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func (d *diagnosis) checkTerminatingPods() {
	for _, pod := range d.pods {
		if pod.DeletionTimestamp == nil {
			continue
		}
		f := Finding{ID: PodTerminating, Object: pod.Ref()}
		switch grace := pod.DeletionGracePeriodSeconds; {
		case len(pod.Finalizers) > 0 && (grace == nil || *grace == 0): // the kubelet is done
			f.Cause = fmt.Sprintf("It is being deleted, but the finalizers %q block that, so its PVCs stay in use.",
				pod.Finalizers)
			f.Component = finalizerOwner
			f.Next = seeTheFinalizer
		case d.isGone(pod.Node):
			d.leftOnAGoneNode(&f, pod)
		case isDown(d.Nodes[pod.Node]) && hasTaint(d.Nodes[pod.Node], corev1.TaintNodeOutOfService):
			f.Cause = fmt.Sprintf("Its Node %s has the out-of-service taint, but the Pod is still there.", pod.Node)
			f.Component = podCollector
			f.Next = checkTheManager
			f.shared = idleManager
		default:
			f.Cause = fmt.Sprintf("Its grace period is over, but the kubelet of Node %s has not stopped it "+
				"and unmounted its volumes.%v", pod.Node, d.evidenceOf(snapshot.Pod, pod, snapshot.LastRequest(pod)))
			f.Component = kubelet
			f.Next = "Read that kubelet's log for a container that does not stop, or a failing NodeUnpublishVolume."
			f.causedBy = d.nodeFault(pod.Node, d.driversOf(pod)...)
			f.shared = sharedCause{
				subject: subject{nodeRef(pod.Node), "terminating"},
				cause:   "Its kubelet does not stop Pods that are being deleted, or does not unmount their volumes.",
				next:    f.Next,
			}
		}
		d.add(since(pod.DeletionTimestamp.Time), f)
	}
}

const seeTheFinalizer = "Check that the controller that owns each finalizer runs, and read its log."

func (d *diagnosis) leftOnAGoneNode(f *Finding, pod *snapshot.Workload) {
	f.Cause = fmt.Sprintf("Its Node %s does not exist.", pod.Node)
	f.Component = podCollector
	f.Next = "Check that kube-controller-manager runs, which deletes such a Pod, or delete it by force."
	f.shared = goneNode(pod.Node)
}

// blamesVolumes matches what the scheduler's volume plugins say, and no taint or ephemeral-storage.
var blamesVolumes = regexp.MustCompile(
	`(?i)persistent ?volume|volume (node affinity|count|zone)|VolumeBinding|free storage|available disk|CSI driver`)

func (d *diagnosis) unscheduled(pod *snapshot.Workload) {
	f := Finding{ID: PodUnschedulable, Object: pod.Ref(), Component: scheduler}
	switch {
	case pod.Scheduling == nil:
		f.Cause = "No scheduler has tried to schedule it." + d.evidenceOf(snapshot.Pod, pod, time.Time{}).String()
		f.Next = "Check that the scheduler in spec.schedulerName runs."
		const cause = "It has not tried to schedule Pods with volumes."
		f.shared = sharedCause{subject{object: componentRef(scheduler)}, cause, f.Next}
	case blamesVolumes.MatchString(*pod.Scheduling):
		f.Cause = fmt.Sprintf("The scheduler finds no node for it and its volumes: %q.", *pod.Scheduling)
		f.Next = "Fix what that message names, such as by adding a node that can take the volume."
		f.blame("", *pod.Scheduling, pod.PVCs...)
		f.Component = operator
	default: // it waits for something else
		return
	}
	d.add(since(pod.Since), f)
}

// afterMount holds the reasons of the Events that come only once a Pod's volumes are mounted. Its status may show
// none of that until an image has been pulled.
var afterMount = []string{
	"FailedCreatePodSandBox", "SandboxChanged", "AddedInterface", "Pulling", "Pulled", "Created", "Started",
}

// mountEvidence returns what a waiting Pod's Events say, and whether they show that its volumes are mounted.
// attached says that its VolumeAttachments are known to be in place.
func (x *index) mountEvidence(pod *snapshot.Workload, attached bool) (events evidence, mounted bool) {
	if pod.SubPathError != "" {
		return evidence{Notice: snapshot.Notice{Reason: "Failed", Message: pod.SubPathError}, failure: true}, false
	}
	events = x.evidenceOf(snapshot.Pod, pod, pod.Since)
	_, normal := x.LatestEvents(snapshot.Pod, pod)
	progress := when(!normal.Time.Before(latest(events.Time, pod.Since)), normal.Reason)
	attached = attached || progress == "SuccessfulAttachVolume"
	if events.Reason == "FailedScheduling" || events.Reason == "FailedAttachVolume" && attached { // that is over
		events = evidence{Notice: normal}
	}
	return events, slices.Contains(afterMount, events.Reason) || slices.Contains(afterMount, progress)
}

func (d *diagnosis) waiting(pod *snapshot.Workload, stop string) {
	events, mounted := d.mountEvidence(pod, stop == "")
	if mounted {
		return
	}
	f := Finding{ID: PodWaiting, Object: pod.Ref(), Component: kubelet}
	switch {
	case d.isGone(pod.Node):
		d.leftOnAGoneNode(&f, pod)
		events.failure = false
	case stop != "":
		f.Cause = fmt.Sprintf("It waits for a volume on Node %s: %s.%v", pod.Node, stop, events)
		f.Next = "Run kubectl csistate explain on the Pod to see its PVCs, PVs and VolumeAttachments."
		f.shared = sharedCause{
			subject: subject{componentRef(kubelet), pattern(stop, pod.PVCs...)},
			cause:   fmt.Sprintf("Several Pods wait for a similar reason. For %v, %s.", f.Object, stop),
			next:    f.Next,
		}
	default:
		f.Cause = fmt.Sprintf("It waits for the kubelet of Node %s to mount its volumes.%v", pod.Node, events)
		f.Next = "Read the logs of that kubelet and of the node plugin for NodeStageVolume and NodePublishVolume."
		f.shared = sharedCause{subject{nodeRef(pod.Node), "mount"}, "Its kubelet does not mount volumes.", f.Next}
	}
	f.causedBy = d.nodeFault(pod.Node)
	if events.failure {
		d.blameTheEvent(&f, pod, events.Notice)
	}
	d.add(since(pod.Since), f)
}

// blameTheEvent blames a driver only if the error is about its volume, or is its own.
func (d *diagnosis) blameTheEvent(f *Finding, pod *snapshot.Workload, event snapshot.Notice) {
	var driver string
	fromDriver := strings.Contains(event.Message, "rpc error")
	if drivers := d.driversOf(pod); len(drivers) == 1 && fromDriver {
		driver = drivers[0]
	}
	names := []string{pod.Name, pod.Node}
	for _, name := range pod.PVCs {
		if pv := d.pvOf(pvcRef(pod.Namespace, name)); pv != nil && strings.Contains(event.Message, pv.Name) {
			driver = d.volumes[pv.Name].Driver
			names = append(names, pv.Name, d.volumes[pv.Name].Handle)
		}
	}
	switch {
	case event.Reason == "FailedAttachVolume":
		f.Component = attachDetachController
	case fromDriver:
		f.Component = nodePlugin
	}
	f.Next = fixTheError
	f.blame(driver, event.Message, names...)
}
