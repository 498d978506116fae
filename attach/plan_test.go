package attach

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// objectWith returns a VolumeAttachment with the traits below. Any other word gives its recorded node IDs,
// oldest first, such as m1>m2.
func objectWith(traits string) *storagev1.VolumeAttachment {
	if traits == "gone" {
		return nil
	}
	va := fixture.NewAttachment("va", "pv", "node")
	va.UID = "uid"
	for trait := range strings.FieldsSeq(traits) {
		switch trait {
		case "new":
		case "finalizer":
			va.Finalizers = append(va.Finalizers, fixture.Finalizer)
		case "held":
			va.Finalizers = append(va.Finalizers, "example.com/other")
		case "attached":
			va.Status.Attached = true
		case "detachError":
			va.Status.DetachError = &storagev1.VolumeError{}
		case "terminating":
			va.DeletionTimestamp = &metav1.Time{}
		default:
			ids := strings.Split(trait, ">")
			va.Annotations = map[string]string{
				nodeIDAnnotation: last(ids),
				recordAnnotation: recordOf(fixture.VolumeSpec("pv").CSI, ids, false).encode(),
			}
		}
	}
	return va
}

func describe(p plan) string {
	words := fmt.Sprintln(p.Action, p.NodeID, p.Reason)
	switch {
	case p.Action == "" && p.err != nil:
		words = "error"
	case p.Action == "":
		words = "nothing"
	case p.FollowUp:
		words += "follow-up"
	}
	for _, id := range p.giveUp {
		words += " without " + id
	}
	words = strings.NewReplacer(string(CallPublish), "publish", string(CallUnpublish), "unpublish").Replace(words)
	return strings.Join(strings.Fields(words), " ")
}

func TestPlan(t *testing.T) {
	var (
		now      = time.Now()
		due      = repeats{now}
		refused  = progress{publishes: 1, attachErr: fixture.StatusError(drivererr.FailedPrecondition)}
		internal = fixture.StatusError(fixture.Internal)
		unknown  = fixture.StatusError(drivererr.NotFound)
		forced   = request{forcePublish: true}
	)
	tried := func(p progress, outcomes map[string]error) progress {
		p.unpublished = outcomes
		return p
	}
	unpublished := func(outcomes map[string]error) progress { return tried(progress{}, outcomes) }
	m1 := func(n nodeMemory) memory {
		n.id = "m1"
		return memory{nodes: []*nodeMemory{&n}}
	}
	for _, row := range []struct {
		why, va, want string
		nodeID        string // the CSINode's; the default is m1
		pv            string
		request       request
		progress      progress
		memory        memory
		others        others
	}{
		{why: "a new object", va: "new", want: "publish m1 Wanted"},
		{why: "a retry", va: "finalizer m1", want: "publish m1 Wanted"},
		{why: "a retry goes to the present ID", va: "finalizer m1", nodeID: "m2", want: "publish m2 Wanted"},
		{why: "no PV", va: "new", pv: "gone", want: "RecordError"},
		{why: "a terminating PV", va: "new", pv: "terminating", want: "RecordError"},
		{why: "no registration", va: "new", nodeID: "none", want: "RecordError"},
		{why: "attached", va: "finalizer attached m1", want: "nothing"},
		{why: "a new ID is no request to detach", va: "finalizer attached m1", nodeID: "m2", want: "nothing"},
		{
			why:    "a removed finalizer is no request to detach",
			va:     "attached m1",
			memory: m1(nodeMemory{pending: Wanted}),
			want:   "nothing",
		},
		{
			why:    "a follow-up is due",
			va:     "finalizer attached m1",
			memory: memory{publishAgain: due},
			want:   "publish m1 Wanted follow-up",
		},
		{
			why:    "no follow-up goes to another ID",
			va:     "finalizer attached m1",
			nodeID: "m2",
			memory: memory{publishAgain: due},
			want:   "nothing",
		},
		{why: "forced", va: "finalizer attached m1", nodeID: "m2", request: forced, want: "publish m2 Forced"},

		{
			why:      "a failure is recorded",
			va:       "finalizer m1",
			progress: progress{publishes: 1, attachErr: internal},
			want:     "RecordError",
		},
		{
			why:      "a failure is recorded only once",
			va:       "finalizer m1",
			progress: progress{publishes: 1, attachErr: internal, attachOver: true},
			want:     "error",
		},
		{why: "refused, with no earlier ID", va: "finalizer m1", progress: refused, want: "RecordError"},
		{
			why:      "refused, never attached",
			va:       "finalizer m1>m2",
			nodeID:   "m2",
			progress: refused,
			want:     "unpublish m1 RollBack",
		},
		{
			why:      "refused, once attached",
			va:       "finalizer attached detachError m1>m2",
			nodeID:   "m2",
			progress: refused,
			want:     "RecordError",
		},
		{
			why:      "refused, once attached, and the status since edited",
			va:       "finalizer m1>m2",
			nodeID:   "m2",
			progress: refused,
			memory:   memory{attached: "uid"},
			want:     "RecordError",
		},
		{
			why:      "refused and forced",
			va:       "finalizer attached detachError m1>m2",
			nodeID:   "m2",
			request:  forced,
			progress: refused,
			want:     "unpublish m1 Forced",
		},
		{
			why:      "refused and forced, but another attacher has attached it since",
			va:       "finalizer attached m1>m2",
			nodeID:   "m2",
			request:  forced,
			progress: refused,
			want:     "RecordError",
		},
		{
			why:      "refused, but the annotation has gone back to the earlier ID",
			va:       "finalizer m2>m1",
			nodeID:   "m2",
			progress: refused,
			want:     "RecordError",
		},
		{
			why:      "refused, but another VolumeAttachment wants the earlier ID",
			va:       "finalizer m1>m2",
			nodeID:   "m2",
			progress: refused,
			others:   others{wantedOn: []string{"m1"}},
			want:     "RecordError",
		},
		{
			why:      "refused, but the earlier ID has failed ten times",
			va:       "finalizer m1>m2",
			nodeID:   "m2",
			progress: refused,
			memory:   m1(nodeMemory{failures: 10}),
			want:     "RecordError",
		},
		{
			why:      "refused, and unpublished from the earlier ID",
			va:       "finalizer m1>m2",
			nodeID:   "m2",
			progress: tried(refused, map[string]error{"m1": nil}),
			want:     "publish m2 Wanted",
		},

		{
			why:    "a detach goes to the recorded ID",
			va:     "terminating finalizer m1",
			nodeID: "m2",
			want:   "unpublish m1 Terminating",
		},
		{
			why:    "with no recorded ID, to the present one",
			va:     "terminating finalizer",
			nodeID: "m2",
			want:   "unpublish m2 Terminating",
		},
		{why: "no ID at all", va: "terminating finalizer", nodeID: "none", want: "RecordError"},
		{why: "no handle", va: "terminating finalizer m1", pv: "gone", want: "RecordError"},
		{
			why:      "the unpublish succeeded",
			va:       "terminating finalizer m1",
			progress: unpublished(map[string]error{"m1": nil}),
			want:     "MarkDetached Terminating",
		},
		{
			why:      "the unpublish failed",
			va:       "terminating finalizer m1",
			nodeID:   "m2",
			progress: unpublished(map[string]error{"m1": internal}),
			want:     "RecordError",
		},
		{
			why:      "the driver does not know the recorded ID",
			va:       "terminating finalizer m1",
			nodeID:   "m2",
			progress: unpublished(map[string]error{"m1": unknown}),
			want:     "unpublish m2 Terminating",
		},
		{
			why:      "an ID that the driver does not know is given up on",
			va:       "terminating finalizer m1",
			nodeID:   "m2",
			progress: unpublished(map[string]error{"m1": unknown, "m2": nil}),
			want:     "MarkDetached Terminating without m1",
		},
		{
			why:      "an earlier ID comes second",
			va:       "terminating finalizer m1>m2",
			progress: unpublished(map[string]error{"m2": nil}),
			want:     "unpublish m1 Terminating",
		},
		{
			why:      "an earlier ID may fail",
			va:       "terminating finalizer m1>m2",
			progress: unpublished(map[string]error{"m2": nil, "m1": internal}),
			want:     "MarkDetached Terminating",
		},
		{
			why:    "another wants the ID",
			va:     "terminating finalizer m1",
			others: others{wantedOn: []string{"m1"}},
			want:   "MarkDetached Terminating without m1",
		},

		{why: "nothing is known", va: "gone", want: "nothing"},
		{why: "an operator's removal", va: "terminating held attached m1", want: "nothing"},
		{
			why:    "our own removal",
			va:     "terminating held attached m1",
			memory: memory{finished: "uid"},
			want:   "MarkDetached Terminating",
		},
		{why: "never reported", va: "gone", memory: m1(nodeMemory{pending: RollBack}), want: "unpublish m1 RollBack"},
		{why: "a racing delete", va: "gone", memory: m1(nodeMemory{pending: Vanished}), want: "unpublish m1 Vanished"},
		{
			why:    "a successor comes first",
			va:     "new",
			nodeID: "m2",
			memory: m1(nodeMemory{pending: Vanished}),
			want:   "publish m2 Wanted",
		},
		{
			why:    "no retry while attached",
			va:     "gone",
			memory: m1(nodeMemory{pending: RollBack, failures: 1}),
			others: others{attached: true},
			want:   "nothing without m1",
		},
		{
			why:    "ten failures",
			va:     "gone",
			memory: m1(nodeMemory{pending: RollBack, failures: 10}),
			want:   "nothing without m1",
		},
		{
			why:    "a follow-up is due",
			va:     "gone",
			memory: m1(nodeMemory{unpublishAgain: due, undoneFor: Terminating}),
			want:   "unpublish m1 Terminating follow-up",
		},
		{
			why:    "no follow-up while attached",
			va:     "gone",
			memory: m1(nodeMemory{unpublishAgain: due}),
			others: others{attached: true},
			want:   "nothing",
		},

		{
			why:     "a forced unpublish",
			va:      "gone",
			request: request{forceUnpublish: objectWith("m1")},
			want:    "unpublish m1 Forced",
		},
		{
			why:     "forced, but the object is wanted",
			va:      "new",
			request: request{forceUnpublish: objectWith("m1")},
			want:    "error",
		},
		{
			why:     "forced, but another VolumeAttachment wants the ID",
			va:      "gone",
			request: request{forceUnpublish: objectWith("m1")},
			others:  others{wantedOn: []string{"m1"}},
			want:    "error",
		},
	} {
		f := facts{
			va:          objectWith(row.va),
			request:     row.request,
			progress:    row.progress,
			memory:      &row.memory,
			others:      row.others,
			callsDriver: true,
			now:         now,
		}
		f.pv = &corev1.PersistentVolume{Spec: fixture.VolumeSpec("pv")}
		f.source = f.pv.Spec.CSI
		f.nodeID = cmp.Or(row.nodeID, "m1")
		if row.nodeID == "none" {
			f.nodeID, f.nodeErr = "", errors.New("not registered")
		}
		switch row.pv {
		case "gone":
			f.source, f.volumeErr = nil, errors.New("not found")
		case "terminating":
			f.pv.DeletionTimestamp = &metav1.Time{}
		}
		assert.Equal(t, row.want, describe(f.plan()), "%s: %s", row.va, row.why)
	}
}
