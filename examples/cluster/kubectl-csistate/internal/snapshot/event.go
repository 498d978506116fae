package snapshot

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Notice is what matters here of an Event.
type Notice struct {
	Reason, Message string
	Time            time.Time
}

type eventKey struct {
	object  Ref
	uid     types.UID // empty if the Event does not say
	warning bool
}

// LatestEvents returns an object's latest Warning, and its latest other Event. Each is zero if there is none.
// Those of an earlier object of the same name are left out.
func (s *Snapshot) LatestEvents(kind Kind, obj metav1.Object) (warning, normal Notice) {
	latest := func(warning bool) Notice {
		key := eventKey{object: RefTo(kind, obj), warning: warning}
		anonymous := s.events[key]
		key.uid = obj.GetUID()
		return later(anonymous, s.events[key])
	}
	return latest(true), latest(false)
}

// later orders Events of one time by their text, so that the order of a dump does not matter.
func later(a, b Notice) Notice {
	if cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Message, b.Message)) > 0 {
		return a
	}
	return b
}

// decodeEvent reads both forms: that of the core group, and that of events.k8s.io.
func decodeEvent(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	var about corev1.ObjectReference
	var series struct{ LastObservedTime time.Time }
	var last, deprecatedLast, first time.Time
	err := cmp.Or(
		field(e, "involvedObject", &about), field(e, "regarding", &about),
		field(e, "lastTimestamp", &last), field(e, "deprecatedLastTimestamp", &deprecatedLast),
		field(e, "eventTime", &first), field(e, "series", &series))
	times := []time.Time{meta.CreationTimestamp.Time, first, last, deprecatedLast, series.LastObservedTime}
	notice := Notice{
		Reason:  e.text("reason"),
		Message: cmp.Or(e.text("message"), e.text("note")),
		Time:    slices.MaxFunc(times, time.Time.Compare),
	}
	// After each failed mount the kubelet adds that it has timed out, which must not take the error's place.
	timeout := strings.HasPrefix(notice.Message, "Unable to attach or mount volumes") &&
		!strings.Contains(notice.Message, "error processing")
	key := eventKey{
		object:  Ref{Kind: Kind(about.Kind), Namespace: about.Namespace, Name: about.Name},
		uid:     about.UID,
		warning: e.text("type") == corev1.EventTypeWarning && !timeout,
	}
	return func(s *Snapshot) { s.events[key] = later(s.events[key], notice) }, err
}
