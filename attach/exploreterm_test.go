package attach_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedstoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A succession is two leaders with real terms and a ten-minute timeout, and the volumes "old" and
// "live". The first leader has attached both. "old" was deleted long ago and is left to the second.
//
// A call takes effect as it is sent. The first leader is frozen whenever the explorer runs another actor.
type succession struct {
	noTerms        bool
	secondReliable bool

	admin     typedstoragev1.VolumeAttachmentInterface
	versions  []string // the explorer's, in the order in which they were written
	terms     [2]*preconditions.Term
	attachers [2]*attach.Attacher
	published map[string]bool
	tookOver  bool
}

// registeredAs returns a CSINode on which the driver has a node ID.
func registeredAs(nodeID string) *storagev1.CSINode {
	csiNode := &storagev1.CSINode{}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: fixture.Driver, NodeID: nodeID}}
	return csiNode
}

func nameOf(volume string) string { return attach.Name(fixture.Driver, volume, "node") }

// scan notes new resourceVersions. The explorer counts them by name, but a floor needs a real server's order.
func (s *succession) scan() error {
	for _, volume := range []string{"old", "live"} {
		if va := fixture.Get(s.admin, nameOf(volume)); va != nil {
			s.note(fixture.Must(strconv.Atoi(va.ResourceVersion)))
		}
	}
	return nil
}

func (s *succession) note(version int) {
	const versionsOfAName = 1_000_000
	if text := strconv.Itoa(version); !slices.Contains(s.versions, text) {
		if version%versionsOfAName > 0 {
			s.note(version - 1)
		}
		s.versions = append(s.versions, text)
	}
}

// ordered is a client that shows resourceVersions in that order.
type ordered struct {
	*succession
	client typedstoragev1.VolumeAttachmentInterface
}

func (o ordered) show(va *storagev1.VolumeAttachment, err error) (*storagev1.VolumeAttachment, error) {
	if err != nil {
		return nil, err
	}
	o.note(fixture.Must(strconv.Atoi(va.ResourceVersion)))
	va.ResourceVersion = strconv.Itoa(slices.Index(o.versions, va.ResourceVersion) + 1)
	return va, nil
}

func (o ordered) Get(ctx context.Context, name string, opts metav1.GetOptions) (*storagev1.VolumeAttachment, error) {
	return o.show(o.client.Get(ctx, name, opts))
}

func (o ordered) List(ctx context.Context, opts metav1.ListOptions) (*storagev1.VolumeAttachmentList, error) {
	list, err := o.client.List(ctx, opts)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		fixture.Must(o.show(&list.Items[i], nil))
	}
	list.ResourceVersion = strconv.Itoa(len(o.versions))
	return list, nil
}

func (o ordered) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (*storagev1.VolumeAttachment, error) {
	const field = `"resourceVersion":"%v"`
	for i, version := range o.versions {
		data = bytes.Replace(data, fmt.Appendf(nil, field, i+1), fmt.Appendf(nil, field, version), 1)
	}
	return o.show(o.client.Patch(ctx, name, pt, data, opts, subresources...))
}

func (s *succession) send(ctx context.Context, verb, volume string) error {
	s.published[volume] = verb == "publish"
	_, err := explore.Call(ctx, "await the answer to its "+verb, func() (bool, error) { return true, nil })
	return err
}

func (s *succession) attacher(pvs map[string]*corev1.PersistentVolume, term *preconditions.Term) *attach.Attacher {
	csiNode := registeredAs("m1")
	readSecret := func(ctx context.Context) error {
		return explore.Step(ctx, "read the Secret", func() error { return nil })
	}
	return &attach.Attacher{
		Driver: fixture.Driver, Timeout: 10 * time.Minute, Term: term,
		CachedVolume:  func(name string) (*corev1.PersistentVolume, error) { return pvs[name], nil },
		CachedCSINode: func(string) (*storagev1.CSINode, error) { return csiNode, nil },
		PreparePublish: hazards.Publisher(func(ctx context.Context, handle, _ string) (map[string]string, error) {
			return nil, s.send(ctx, "publish", handle)
		}),
		PrepareUnpublish: func(
			ctx context.Context, _ *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, _ string,
		) (attach.UnpublishFunc, error) {
			return func(ctx context.Context) error {
				if s.noTerms { // without the check, a freeze before the call is one more step
					_ = explore.Step(ctx, "thaw", func() error { return nil })
				}
				return s.send(ctx, "unpublish", volume.VolumeHandle)
			}, readSecret(ctx)
		},
	}
}

func (s *succession) sync(ctx context.Context, c kubernetes.Interface, leader int, volume string) error {
	vas := ordered{succession: s, client: c.StorageV1().VolumeAttachments()}
	a := s.attachers[leader]
	a.Attachments = vas
	a.Volumes = c.CoreV1().PersistentVolumes()
	a.CachedAttachment = fixture.Cached(ctx, vas)
	return fixture.ErrorOf(a.Reconcile(ctx, nameOf(volume)))
}

func (s succession) setup(api *fakeapi.Server) (explore.World, error) {
	ctx := context.Background()
	admin := api.Client()
	pvs := map[string]*corev1.PersistentVolume{}
	s.admin = admin.StorageV1().VolumeAttachments()
	s.published = map[string]bool{}
	for i := range s.attachers {
		if !s.noTerms {
			s.terms[i] = &preconditions.Term{}
		}
		s.attachers[i] = s.attacher(pvs, s.terms[i])
	}
	fixture.Lead(s.terms[0], 0)
	for _, volume := range []string{"old", "live"} {
		pvs[volume] = fixture.Volume(admin, volume, fixture.Finalizer)
		fixture.Attachment(admin, nameOf(volume), volume, "node")
		fixture.Check(s.sync(ctx, admin, 0, volume))
		fixture.Delete(s.admin, nameOf(volume))
		fixture.Check(s.scan())
	}

	first := func(ctx context.Context, c kubernetes.Interface) error { return s.sync(ctx, c, 0, "live") }
	second := func(ctx context.Context, c kubernetes.Interface) error {
		if _, err := explore.Call(ctx, "campaign", s.takeOver); err != nil {
			return err
		}
		return errors.Join(s.sync(ctx, c, 1, "old"), s.sync(ctx, c, 1, "live"))
	}
	return explore.World{
		Actors: []explore.Actor{
			{Name: "first leader", Runs: 2, Run: first},
			{Name: "second leader", Runs: 2, Run: second, Reliable: s.secondReliable},
			event("re-creator", func(ctx context.Context, c kubernetes.Interface) error {
				va := fixture.NewAttachment(nameOf("live"), "live", "node")
				return fixture.ErrorOf(c.StorageV1().VolumeAttachments().Create(ctx, va, metav1.CreateOptions{}))
			}),
		},
		Invariants: []func() error{s.scan, func() error {
			if attach.StateOf(fixture.Get(s.admin, nameOf("live"))) == attach.Attached && !s.published["live"] {
				return errors.New("attached over an empty backend")
			}
			return nil
		}},
		Goals: []func() error{func() error {
			va := fixture.Get(s.admin, nameOf("live"))
			unfinished := va != nil && attach.StateOf(va) != attach.Attached
			if s.published["old"] || s.published["live"] != (va != nil) || unfinished {
				return errors.New("the backend and the API differ")
			}
			return nil
		}},
		State: func() string {
			return fmt.Sprint(s.published, s.tookOver, s.versions,
				s.attachers[0].Memory(nameOf("live")),
				s.attachers[1].Memory(nameOf("live")),
				s.attachers[1].Memory(nameOf("old")))
		},
	}, nil
}

// takeOver lets the Lease expire, the first time, and acquires it.
func (s *succession) takeOver() (bool, error) {
	if !s.tookOver {
		time.Sleep(fixture.LeaseDuration)
		fixture.Lead(s.terms[1], 1)
		s.tookOver = true
	}
	return true, nil
}

// explore uses one worker, since all would share the clock.
func (s succession) explore(t *testing.T, faults int, kinds explore.Fault) (err error) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var result explore.Result
		scenario := explore.Scenario{Setup: s.setup, Faults: faults, Kinds: kinds, Patience: time.Hour}
		result, err = explore.Run(t.Context(), scenario)

		t.Log(result)
	})
	return err
}

func TestExploreTwoLeadersWithTerms(t *testing.T) {
	kinds := explore.StaleRead
	if fixture.InCI(1) == 0 { // there would still be one
		kinds = noFault
	}
	require.NoError(t, succession{}.explore(t, fixture.InCI(fixture.Faults(1)), kinds))
}

func TestExploreTwoLeadersWithTermsAndLostReplies(t *testing.T) {
	s := succession{secondReliable: fixture.Narrowed(true, false)}
	require.NoError(t, s.explore(t, 1, fixture.Narrowed(explore.LoseReply, explore.Fail|explore.LoseReply)))
}

func TestExploreLimitALongTimeoutWithoutATerm(t *testing.T) {
	require.ErrorContains(t, succession{noTerms: true}.explore(t, 0, noFault), "attached over an empty backend")
}
