package attach

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/stopwatch"
)

// The reasons of the Events.
const (
	reasonLeftAttached     = "VolumeLeftAttached"
	reasonBackendDisagrees = "BackendDisagrees"
)

// observe passes a result to the caller's hook, and its error to the log. A cache that is a moment behind
// is no failure.
func (r *runner) observe(ctx context.Context, obj metav1.Object, result Result, err error) {
	if r.Observe != nil {
		r.Observe(obj, result, err)
	}
	if err != nil && !errors.Is(err, errBehind) {
		utilruntime.HandleErrorWithContext(ctx, err, "Will retry", "driver", r.Driver)
	}
}

// findUncertain notes those of the first list, for which there is no event.
func (r *runner) findUncertain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for va := range r.vas.Snapshot() {
		if va.Spec.Attacher == r.Driver && StateOf(va) == Uncertain {
			r.uncertain.Insert(va.Name)
		}
	}
}

// observeCounts passes the counts to the caller's hook, if they have changed. The caller holds r.mu.
func (r *runner) observeCounts() {
	var counts Counts
	if r.leader != nil {
		counts = Counts{Uncertain: len(r.uncertain), Unrecorded: r.leader.unrecorded}
	}
	if r.ObserveCounts != nil && counts != r.counted {
		r.counted = counts
		r.ObserveCounts(counts)
	}
}

func (r *runner) warnOfLeftovers(ctx context.Context, va *storagev1.VolumeAttachment, nodeIDs []string) {
	const text = "the volume of VolumeAttachment %q may still be published to the node IDs %q, and will not be " +
		"unpublished from them: check the storage system"
	r.warn(ctx, r.volumeOf(volumeName(va)), reasonLeftAttached, fmt.Errorf(text, va.Name, nodeIDs))
}

// warn logs what needs an operator, and puts it in an Event on pv, unless that is nil. The Event may fail:
// external-attacher's role cannot create one.
func (r *runner) warn(ctx context.Context, pv *corev1.PersistentVolume, reason string, warning error) {
	if pv == nil {
		utilruntime.HandleErrorWithContext(ctx, warning, reason, "driver", r.Driver)
		return
	}
	utilruntime.HandleErrorWithContext(ctx, warning, reason, "driver", r.Driver, "persistentVolume", pv.Name)
	if ctx.Err() != nil { // the term is over
		return
	}
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "csi-attacher-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: pv.Name, UID: pv.UID},
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        drivererr.Message(warning),
		Source:         corev1.EventSource{Component: "external-attacher " + r.Driver},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	_, _ = stopwatch.Request(ctx, r.Timeout, func(ctx context.Context) error {
		_, err := r.Client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, event, metav1.CreateOptions{})
		return err
	})
}
