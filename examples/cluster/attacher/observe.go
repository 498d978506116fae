package main

import (
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/preconditions"
)

// An observer turns the controller's results into metrics, and logs what was done. The controller logs what
// went wrong.
type observer struct {
	uncertain, unrecorded       metrics.GaugeMetric
	givenUp, notSent, followUps metrics.CounterMetric
}

func newObserver(d *sidecar.Driver) observer {
	return observer{
		uncertain: d.Gauge("csistate_uncertain_attachments",
			"VolumeAttachments whose volume may or may not be attached."),
		unrecorded: d.Gauge("csistate_unrecorded_volumes",
			"Volumes that ListVolumes has on a node with no VolumeAttachment."),
		givenUp: d.Counter("csistate_node_ids_given_up_total",
			"Node IDs that a volume may still be published to, and will not be unpublished from."),
		notSent: d.NotSentCounter(),
		followUps: d.Counter("csistate_follow_ups_total",
			"Calls that were repeated because an opposite call may have landed late."),
	}
}

func (o observer) result(obj metav1.Object, result attach.Result, err error) {
	if _, ok := obj.(*storagev1.VolumeAttachment); ok { // the others are publishes that no VolumeAttachment records
		o.givenUp.Add(float64(len(result.GivenUp)))
	}
	if preconditions.IsNotSent(err) {
		o.notSent.Inc()
	}
	for _, step := range result.Steps {
		if step.FollowUp {
			o.followUps.Inc()
		}
		klog.V(2).InfoS(string(step.Action), "name", obj.GetName(), "nodeID", step.NodeID, "reason", step.Reason,
			"followUp", step.FollowUp, "err", step.Err)
	}
	if result.Idle != "" {
		klog.V(4).InfoS("Nothing to do", "name", obj.GetName(), "why", result.Idle)
	}
}

func (o observer) counts(c attach.Counts) {
	o.uncertain.Set(float64(c.Uncertain))
	o.unrecorded.Set(float64(c.Unrecorded))
}
