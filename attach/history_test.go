package attach_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A history is random edits by hand, of one volume's objects on two nodes, around an attacher.
type history struct {
	t       *testing.T
	random  *rand.Rand
	admin   kubernetes.Interface
	a       *attach.Attacher
	idOf    map[string]string // by node; two nodes may claim one ID
	calm    bool
	forcing bool // whether the sync is a ForceUnpublish
	log     []string
	seen    map[attach.Reason]int

	events watch.Interface
	// late has the delete events that the attacher has not yet been given.
	late []*storagev1.VolumeAttachment
	// mounted has, by node, the node IDs under which a kubelet may have the volume mounted: an object has said
	// attached, and nobody has deleted one that had the finalizer since.
	mounted map[string]sets.Set[string]
	racing  string // the name of an object that a delete is racing the finalizer of
}

// follow reads what has happened to the objects.
func (h *history) follow() {
	for {
		select {
		case event := <-h.events.ResultChan():
			va := event.Object.(*storagev1.VolumeAttachment)
			if event.Type == watch.Deleted && va.Name == h.racing {
				va.Finalizers, h.racing = []string{fixture.Finalizer}, ""
			}
			if event.Type == watch.Deleted {
				h.late = append(h.late, va)
			}
			asksToDetach := slices.Contains(va.Finalizers, fixture.Finalizer) &&
				(va.DeletionTimestamp != nil || event.Type == watch.Deleted)
			if asksToDetach {
				h.mounted[va.Spec.NodeName].Clear()
			}
		default:
			return
		}
	}
}

// noteMount is called after a sync of the present process, with its result.
func (h *history) noteMount(node string, result attach.Result) {
	h.follow()
	va := h.va(node)
	marked := slices.ContainsFunc(result.Steps, func(s attach.Step) bool { return s.Action == attach.MarkAttached })
	if marked && attach.StateOf(va) == attach.Attached {
		h.mounted[node].Insert(attach.RecordedNodeID(va))
	}
}

func pick[T any](h *history, among ...T) T { return among[h.random.IntN(len(among))] }

func (h *history) va(node string) *storagev1.VolumeAttachment {
	return fixture.Get(h.admin.StorageV1().VolumeAttachments(), attach.Name(fixture.Driver, "pv", node))
}

func (h *history) all() []*storagev1.VolumeAttachment {
	both := []*storagev1.VolumeAttachment{h.va("a"), h.va("b")}
	return slices.DeleteFunc(both, func(va *storagev1.VolumeAttachment) bool { return va == nil })
}

func (h *history) require(holds bool, what string) {
	if !holds {
		h.t.Fatalf("%s after:\n%s", what, strings.Join(h.log, "\n"))
	}
}

// respond returns the driver's response to a call. An operator may make an edit during the call.
func (h *history) respond() error {
	if h.calm {
		return nil
	}
	if h.random.IntN(4) == 0 {
		h.edit()
	}
	codes := []drivererr.Code{
		drivererr.DeadlineExceeded, drivererr.FailedPrecondition, drivererr.NotFound, fixture.Internal,
	}
	if h.random.IntN(5) < 2 {
		return fixture.StatusError(pick(h, codes...))
	}
	return nil
}

func (h *history) restart() {
	ctx := h.t.Context()
	vas, pvs := h.admin.StorageV1().VolumeAttachments(), h.admin.CoreV1().PersistentVolumes()
	h.follow()
	h.late = nil
	h.mounted = map[string]sets.Set[string]{"a": {}, "b": {}} // only this process's attaches are checked
	h.a = &attach.Attacher{
		Driver: fixture.Driver, Timeout: time.Minute, Attachments: vas, Volumes: pvs,
		CachedAttachment:    fixture.Live(ctx, vas),
		CachedVolume:        fixture.Live(ctx, pvs),
		CachedAttachmentsOf: func(string) ([]*storagev1.VolumeAttachment, error) { return h.all(), nil },
		CachedCSINode: func(node string) (*storagev1.CSINode, error) {
			return registeredAs(h.idOf[node]), nil
		},
		PreparePublish: hazards.Publisher(func(context.Context, string, string) (map[string]string, error) {
			return nil, h.respond()
		}),
		PrepareUnpublish: func(
			_ context.Context, of *storagev1.VolumeAttachment, _ *corev1.CSIPersistentVolumeSource, nodeID string,
		) (attach.UnpublishFunc, error) {
			return func(context.Context) error {
				h.follow()
				unasked := h.mounted[of.Spec.NodeName].Has(nodeID) && !h.forcing
				h.require(!unasked, "an unpublish that nobody asked for, from "+nodeID)
				for _, va := range h.all() {
					recorded := va.Annotations["csi.alpha.kubernetes.io/node-id"]
					h.require(va.DeletionTimestamp != nil || recorded != nodeID, "an unpublish from the wanted "+nodeID)
				}
				return h.respond()
			}, h.respondRarely()
		},
	}
}

func (h *history) respondRarely() error {
	if h.random.IntN(3) > 0 {
		return nil
	}
	return h.respond()
}

func (h *history) edit() {
	vas, pvs := h.admin.StorageV1().VolumeAttachments(), h.admin.CoreV1().PersistentVolumes()
	node := pick(h, "a", "b")
	nodeID := pick(h, "m1", "m2", "m3", "")
	name := attach.Name(fixture.Driver, "pv", node)
	edit := pick(h, "delete", "delete", "race", "remove",
		"unprotect", "hold", "annotate", "scribble", "status", "rename", "PV")
	if h.va(node) == nil {
		edit = "create"
	}
	h.log = append(h.log, fmt.Sprintln(edit, node, nodeID))
	switch edit {
	case "create":
		fixture.Attachment(h.admin, name, "pv", node)
	case "delete":
		fixture.Delete(vas, name)
	case "race":
		if va := h.va(node); va.DeletionTimestamp == nil && attach.RecordedNodeID(va) != "" {
			h.follow()
			h.racing = name
			fixture.Remove(vas, name)
			h.follow()
		}
	case "remove":
		fixture.Remove(vas, name)
	case "unprotect":
		fixture.Patch(vas, name, fixture.NoFinalizers)
	case "hold":
		if h.va(node).DeletionTimestamp == nil {
			fixture.Patch(vas, name, `{"metadata":{"finalizers":["example.com/other"]}}`)
		}
	case "annotate":
		fixture.Patch(vas, name, fixture.RecordNodeID(nodeID))
	case "scribble":
		record := pick(h, "{", `{"volumeHandle":"pv","nodeIDs":["m1","m2","m3",""]}`)
		fixture.Patch(vas, name, fmt.Sprintf(`{"metadata":{"annotations":{"csistate/publish":%q}}}`, record))
	case "status":
		fixture.Patch(vas, name, fmt.Sprintf(`{"status":{"attached":%t}}`, pick(h, true, false)), "status")
	case "rename":
		h.idOf[node] = nodeID
	case "PV":
		if fixture.Get(pvs, "pv") == nil {
			fixture.Volume(h.admin, "pv")
		} else {
			fixture.Remove(pvs, "pv")
		}
	}
}

func (h *history) sync(node, how string) {
	name := attach.Name(fixture.Driver, "pv", node)
	before := h.va(node)
	operation := h.a.Reconcile
	switch {
	case how == "publish":
		operation = h.a.ForcePublish
	case how == "unpublish" && before != nil:
		operation = func(ctx context.Context, _ string) (attach.Result, error) {
			return h.a.ForceUnpublish(ctx, before)
		}
	}
	edits := len(h.log)
	h.forcing = how == "unpublish"
	result, err := operation(h.t.Context(), name)
	h.noteMount(node, result)
	undisturbed := len(h.log) == edits
	h.log = append(h.log, fmt.Sprintf("sync %s %s -> %+v", node, how, hazards.OutcomeOf(result, err)))
	h.require(len(result.Steps) > 0 || result.Idle != "" || err != nil, "a silent sync")
	for _, step := range result.Steps {
		if step.Action != attach.CallUnpublish {
			continue
		}
		h.seen[step.Reason]++
		askedFor := how != "" || step.FollowUp
		h.require(step.Reason != attach.Forced || askedFor, "a forced unpublish that nobody asked for")
		wanted := before != nil && before.DeletionTimestamp == nil
		h.require(!wanted || !undisturbed, "an unpublish under a wanted object")
	}
}

// settle restores the PV and the node IDs, and checks that one sync then attaches or detaches each object.
func (h *history) settle() {
	h.calm = true
	h.idOf = map[string]string{"a": "m1", "b": "m2"}
	if fixture.Get(h.admin.CoreV1().PersistentVolumes(), "pv") == nil {
		fixture.Volume(h.admin, "pv")
	}
	for _, node := range []string{"a", "b"} {
		h.sync(node, "")
	}
	for _, va := range h.all() {
		state := attach.StateOf(va)
		h.require(state == attach.Attached || state == attach.Detached, "an object that is left "+state.String())
	}
}

func TestNoHistoryOfEditsByHandUnpublishesAWantedVolume(t *testing.T) {
	seen := map[attach.Reason]int{}
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			h := &history{t: t, random: rand.New(rand.NewPCG(seed, 0)), admin: fakeapi.New().Client(), seen: seen}
			h.idOf = map[string]string{"a": "m1", "b": "m2"}
			h.log = []string{fmt.Sprint("seed ", seed)}
			fixture.Volume(h.admin, "pv")
			h.events = fixture.Must(h.admin.StorageV1().VolumeAttachments().Watch(t.Context(), metav1.ListOptions{}))
			defer h.events.Stop()
			h.restart()
			for range 60 {
				roll := h.random.IntN(22)
				switch {
				case roll == 0:
					h.restart()
				case roll == 1:
					time.Sleep(pick(h, 30*time.Second, 3*time.Minute))
				case roll >= 20:
					h.follow()
					h.log = append(h.log, fmt.Sprintln(len(h.late), "delete events"))
					for _, event := range h.late {
						h.a.OnDelete(event)
					}
					h.late = nil
				case roll < 10:
					h.edit()
				default:
					h.sync(pick(h, "a", "b"), pick(h, "", "", "", "", "publish", "unpublish"))
				}
			}
			h.settle()
		})
	}
	t.Log(seen)
	for _, reason := range []attach.Reason{attach.Terminating, attach.RollBack, attach.Vanished, attach.Forced} {
		require.NotZero(t, seen[reason], "no history had an unpublish for the reason %s", reason)
	}
	require.Len(t, seen, 4, "an unpublish had another reason")
}
