package attach_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func rig(t *testing.T) (*hazards.AttachRig, *fake.Clientset) {
	c := cluster()
	return hazards.NewAttachRig(t, c), c.Subject.(*fake.Clientset)
}

// attachedTo returns the status after the rig's driver has published to a node ID.
func attachedTo(nodeID string) storagev1.VolumeAttachmentStatus {
	return storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"device": nodeID}}
}

func TestNames(t *testing.T) {
	// printf abc | sha256sum
	assert.Equal(t, "csi-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", attach.Name("b", "a", "c"))
	assert.Equal(t, "external-attacher/Disk-1-example-com", attach.Finalizer("Disk-1.example.com"))
	assert.Equal(t, "external-attacher/disk-X", attach.Finalizer("disk."))
}

func TestStateOf(t *testing.T) {
	for _, row := range []struct {
		terminating, finalizer, attached, detachError bool
		want                                          attach.State
	}{
		{want: attach.NotStarted},
		{finalizer: true, want: attach.Uncertain},
		{attached: true, want: attach.Attached},
		{finalizer: true, attached: true, want: attach.Attached},
		{attached: true, detachError: true, want: attach.Uncertain},
		{finalizer: true, attached: true, detachError: true, want: attach.Uncertain},
		{terminating: true, finalizer: true, want: attach.Uncertain},
		{terminating: true, finalizer: true, attached: true, want: attach.Uncertain},
		{terminating: true, want: attach.Detached},
		{terminating: true, attached: true, detachError: true, want: attach.Detached},
	} {
		va := fixture.NewAttachment("va", "pv", "node", "external-attacher/another-driver")
		va.Status.Attached = row.attached
		if row.terminating {
			va.DeletionTimestamp = &metav1.Time{}
		}
		if row.finalizer {
			va.Finalizers = append(va.Finalizers, fixture.Finalizer)
		}
		if row.detachError {
			va.Status.DetachError = &storagev1.VolumeError{}
		}
		assert.Equal(t, row.want, attach.StateOf(va), "%+v", row)
	}
	assert.Equal(t, attach.Uncertain, attach.StateOf(nil))
}

func TestDeleteVAWithRV(t *testing.T) {
	r, client := rig(t)
	vas := client.StorageV1().VolumeAttachments()
	stale := r.VA()
	fixture.Touch(r.VAs, stale)
	assert.True(t, preconditions.IsStale(attach.DeleteVAWithRV(t.Context(), vas, stale)))
	current := r.VA()
	require.NoError(t, attach.DeleteVAWithRV(t.Context(), vas, current))
	require.NoError(t, attach.DeleteVAWithRV(t.Context(), vas, current), "already gone")
	require.ErrorContains(t, attach.DeleteVAWithRV(t.Context(), vas, nil), "nil")
	assert.Equal(t, slices.Repeat([]string{"delete volumeattachments"}, 3), fixture.Requests(client))
}

func TestMarkUncertainOnDetachError(t *testing.T) {
	r, client := rig(t)
	ctx := t.Context()
	vas := client.StorageV1().VolumeAttachments()
	r.Sync(r.Attacher())
	stale := fixture.Patch(r.VAs, r.Name, `{"metadata":{"finalizers":["a/b","`+fixture.Finalizer+`"]}}`)
	untouched := stale.DeepCopy()
	fixture.Touch(r.VAs, stale)
	client.ClearActions()

	// A nil error is refused before any request.
	_, err := attach.MarkUncertainOnDetachError(ctx, vas, stale, nil)
	require.ErrorContains(t, err, "the error is nil")
	assert.Empty(t, fixture.Requests(client))

	// Any other is recorded, even from a stale copy, which is left unchanged.
	va := fixture.Must(attach.MarkUncertainOnDetachError(ctx, vas, stale, errors.New("")))
	assert.Equal(t, r.VA(), va)
	assert.Equal(t, attach.Uncertain, attach.StateOf(va))
	assert.True(t, va.Status.Attached)
	assert.Equal(t, untouched, stale)

	// An error that comes after another attacher's detach is not recorded.
	fixture.Delete(r.VAs, r.Name)
	r.Sync(r.Attacher())
	_, err = attach.MarkUncertainOnDetachError(ctx, vas, va, errors.New("late"))
	assert.True(t, preconditions.IsSuperseded(err))
}

func TestRequestsForEachOperation(t *testing.T) {
	r, client := rig(t)
	a := r.Attacher()

	// A first attach takes three requests, and a second sync none.
	r.Sync(a)
	r.Sync(a)
	want := []string{"patch persistentvolumes", "patch volumeattachments", "patch volumeattachments/status"}
	assert.Equal(t, want, fixture.Requests(client))

	// A detach without a term takes two.
	fixture.Delete(r.VAs, r.Name)
	r.Sync(a)
	r.Sync(a)
	assert.Equal(t, []string{"get volumeattachments", "patch volumeattachments"}, fixture.Requests(client))

	// A later attach takes two, since the PV has its finalizer.
	fixture.Attachment(r.Admin, r.Name, r.Volume, r.Volume)
	old := r.VA()
	r.Sync(a)
	a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { return old, nil }
	assert.True(t, preconditions.IsStale(r.Try(a)), "a cache that is behind costs no request")
	assert.Equal(t, []string{"patch volumeattachments", "patch volumeattachments/status"}, fixture.Requests(client))
}

func TestAFailedAttachSendsItsCodeAndASuccessReplacesTheStatus(t *testing.T) {
	r, client := rig(t)
	r.Err = fixture.StatusError(drivererr.ResourceExhausted)
	require.ErrorIs(t, r.Try(r.Attacher()), r.Err)
	assert.Contains(t, string(client.Actions()[2].(clienttesting.PatchAction).GetPatch()), `"errorCode":8`)

	const oldStatus = `{"status":{"attachmentMetadata":{"old":"x"},"detachError":{"message":"old"}}}`
	fixture.Patch(r.VAs, r.Name, oldStatus, "status")
	r.Err = nil
	r.Sync(r.Attacher())
	assert.Equal(t, attachedTo("m1"), r.VA().Status)
}

func TestWhatStopsAnAttachIsRecorded(t *testing.T) {
	for want, spoil := range map[string]func(*hazards.AttachRig, *attach.Attacher){
		"read PersistentVolume": func(r *hazards.AttachRig, _ *attach.Attacher) { fixture.Delete(r.PVs, r.Volume) },
		"not a CSI volume": func(r *hazards.AttachRig, _ *attach.Attacher) {
			fixture.Delete(r.PVs, r.Volume)
			inTree := &corev1.PersistentVolume{ObjectMeta: fixture.Named(r.Volume)}
			fixture.Must(r.PVs.Create(t.Context(), inTree, metav1.CreateOptions{}))
		},
		"not registered": func(r *hazards.AttachRig, _ *attach.Attacher) {
			fixture.Patch(r.Admin.StorageV1().CSINodes(), r.Volume, `{"spec":{"drivers":null}}`)
		},
		"metadata is too large": func(_ *hazards.AttachRig, a *attach.Attacher) {
			a.PreparePublish = hazards.Publisher(func(context.Context, string, string) (map[string]string, error) {
				return map[string]string{"k": strings.Repeat("x", 256<<10)}, nil
			})
		},
	} {
		r, _ := rig(t)
		a := r.Attacher()
		spoil(r, a)
		err := r.Try(a)
		require.ErrorContains(t, err, want)
		assert.False(t, preconditions.IsGone(err))
		assert.Contains(t, r.VA().Status.AttachError.Message, want)
	}
	require.ErrorContains(t, fixture.ErrorOf(new(attach.Attacher).Reconcile(t.Context(), "va")), "needs Attachments")
}

func TestAPrepareThatReturnsNoCallIsAnError(t *testing.T) {
	r, _ := rig(t)
	a := r.Attacher()
	a.PreparePublish = func(
		context.Context, *storagev1.VolumeAttachment, *corev1.PersistentVolumeSpec, string,
	) (attach.PublishFunc, error) {
		return nil, nil
	}
	a.PrepareUnpublish = func(
		context.Context, *storagev1.VolumeAttachment, *corev1.CSIPersistentVolumeSource, string,
	) (attach.UnpublishFunc, error) {
		return nil, nil
	}
	require.ErrorContains(t, r.Try(a), "neither a call nor an error")
	assert.Equal(t, attach.NotStarted, attach.StateOf(r.VA()))

	r.Sync(r.Attacher())
	fixture.Delete(r.VAs, r.Name)
	require.ErrorContains(t, r.Try(a), "neither a call nor an error")
	assert.Equal(t, attach.Uncertain, attach.StateOf(r.VA()))
}

func TestAnInlineVolume(t *testing.T) {
	r, client := rig(t)
	inline := &corev1.PersistentVolume{Spec: fixture.VolumeSpec("inline")}
	r.Name = fixture.Must(attach.Create(t.Context(), r.VAs, inline, r.Volume)).Name
	r.Sync(r.Attacher())
	fixture.Delete(r.VAs, r.Name)
	r.Sync(r.Attacher())
	r.Expect(hazards.Calls{"publish m1", "unpublish m1"}, hazards.PublishedTo{})
	assert.NotContains(t, fixture.Requests(client), "patch persistentvolumes")
}

func TestADriverWithNoPublishCall(t *testing.T) {
	r, client := rig(t)
	a := r.Attacher()
	a.PreparePublish, a.PrepareUnpublish = nil, nil
	r.Sync(a)
	assert.Equal(t, attach.Attached, attach.StateOf(r.VA()))
	assert.Equal(t, []string{"patch volumeattachments/status"}, fixture.Requests(client))

	fixture.Delete(r.VAs, r.Name)
	r.Sync(a)
	assert.Nil(t, r.VA())
}

func TestAnotherDriversAttachmentIsIgnored(t *testing.T) {
	r, client := rig(t)
	a := r.Attacher()
	a.Driver = "other.example.com"
	r.Sync(a)
	assert.Empty(t, fixture.Requests(client))
}

// controller-runtime recovers from a panic in a reconcile.
func TestASyncThatPanicsBlocksNoLaterOne(t *testing.T) {
	r, _ := rig(t)
	a := r.Attacher()
	lister := a.CachedAttachment
	a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { panic("a bug in the lister") }
	require.Panics(t, func() { _ = r.Try(a) })

	a.CachedAttachment = lister
	require.NoError(t, r.Try(a))
	r.Expect(hazards.Calls{"publish m1"}, hazards.PublishedTo{"m1"})
}

func TestForcePublishCallsTheDriverAgain(t *testing.T) {
	r, _ := rig(t)
	a := r.Attacher()
	r.Sync(a)
	require.NoError(t, r.Force(a))
	r.Expect(hazards.Calls{"publish m1", "publish m1"}, hazards.PublishedTo{"m1"})
	assert.Equal(t, attach.Attached, attach.StateOf(r.VA()))
}

func TestAProcessFrozenAfterItsAuthorizingRequestSendsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, client := rig(t)
		frozen := true
		client.PrependReactor("*", "volumeattachments", func(clienttesting.Action) (bool, runtime.Object, error) {
			if frozen {
				time.Sleep(2 * time.Minute)
			}
			return false, nil, nil
		})
		require.ErrorIs(t, r.Try(r.Attacher()), context.DeadlineExceeded)
		assert.Nil(t, r.VA().Status.AttachError, "the driver gave no error")
		frozen = false
		r.Sync(r.Attacher())
		fixture.Delete(r.VAs, r.Name)
		frozen = true
		require.ErrorIs(t, r.Try(r.Attacher()), context.DeadlineExceeded)
		assert.Nil(t, r.VA().Status.DetachError)
		r.Expect(hazards.Calls{"publish m1"}, hazards.PublishedTo{"m1"})
	})
}

func TestNeedsSync(t *testing.T) {
	r, _ := rig(t)
	check := func(want bool, what string, change func()) {
		old := r.VA()
		change()
		assert.Equal(t, want, attach.NeedsSync(old, r.VA()), what)
	}
	sync := func() { _ = r.Try(r.Attacher()) }
	check(true, "a resync", func() {})
	r.Err = errors.New("attach")
	check(false, "our finalizer and error", sync)
	check(true, "an operator's label", func() { fixture.Touch(r.VAs, r.VA()) })
	r.Err = nil
	check(false, "our success", sync)
	check(true, "a detach error on an attached object", func() {
		fixture.Must(attach.MarkUncertainOnDetachError(t.Context(), r.VAs, r.VA(), errors.New("lost")))
	})
	check(true, "a delete", func() { fixture.Delete(r.VAs, r.Name) })
	r.Err = errors.New("detach")
	check(false, "our detach error", sync)
}

func TestOnePagedListingServesABatchOfReleases(t *testing.T) {
	api := fakeapi.New()
	admin, client := api.Client(), api.Client()
	var batch []*corev1.PersistentVolume
	for _, name := range []string{"free1", "free2", "used"} {
		fixture.Volume(admin, name, fixture.Finalizer)
		fixture.Delete(admin.CoreV1().PersistentVolumes(), name)
		batch = append(batch, fixture.Get(admin.CoreV1().PersistentVolumes(), name))
	}
	batch = append(batch, fixture.Volume(admin, "live", fixture.Finalizer))
	for i := range 250 {
		fixture.Attachment(admin, "a"+strings.Repeat("a", i), "other", "node")
	}
	fixture.Attachment(admin, "on-the-second-page", "used", "node")

	pvs, vas := client.CoreV1().PersistentVolumes(), client.StorageV1().VolumeAttachments()
	require.NoError(t, attach.ReleasePVs(t.Context(), pvs, vas, batch, fixture.Driver))
	assert.Equal(t, []string{
		"list volumeattachments", "list volumeattachments",
		"patch persistentvolumes", "patch persistentvolumes",
	}, fixture.Requests(client))
	assert.NotNil(t, fixture.Get(admin.CoreV1().PersistentVolumes(), "used"))
}

func TestAVolumeReleasedUnderAnotherAttachersCacheCanStillBeDetached(t *testing.T) {
	r, _ := rig(t)
	stale := fixture.Must(attach.ProtectPV(t.Context(), r.PVs, fixture.Get(r.PVs, r.Volume), fixture.Driver))
	fixture.Remove(r.PVs, r.Volume)
	a := r.Attacher()
	a.CachedVolume = func(string) (*corev1.PersistentVolume, error) { return stale, nil }
	r.Sync(a)
	fixture.Delete(r.VAs, r.Name)
	r.Sync(r.Attacher())
	r.Expect(hazards.Calls{"publish m1", "unpublish m1"}, hazards.PublishedTo{})
}

func TestTheStepsRecordWhatADetachNeeds(t *testing.T) {
	r, _ := rig(t)
	volume := fixture.VolumeSpec(r.Volume).CSI
	volume.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: "storage", Name: "array"}
	va := fixture.Must(attach.BeginPublish(t.Context(), r.VAs, r.VA(), volume, "m1"))
	va = fixture.Must(attach.BeginPublish(t.Context(), r.VAs, va, volume, "m2"))
	recorded, earlier := attach.RecordedPublish(va)
	assert.Equal(t, volume, recorded)
	assert.Equal(t, []string{"m1"}, earlier)
	assert.Equal(t, "m2", attach.RecordedNodeID(va))
	require.ErrorContains(t, fixture.ErrorOf(attach.BeginPublish(t.Context(), r.VAs, va, nil, "m2")), "no CSI handle")
}

func TestAnAttachIsSupersededByALaterUnpublish(t *testing.T) {
	r, _ := rig(t)
	begun := fixture.Must(attach.BeginPublish(t.Context(), r.VAs, r.VA(), r.Source(), "m1"))
	fixture.Must(attach.MarkUncertainOnDetachError(t.Context(), r.VAs, begun, errTimedOut))
	assert.True(t, preconditions.IsSuperseded(fixture.ErrorOf(attach.FinishAttach(t.Context(), r.VAs, begun, nil))))
}

func TestProtectPVRefusesATerminatingVolume(t *testing.T) {
	r, _ := rig(t)
	fixture.Must(attach.ProtectPV(t.Context(), r.PVs, fixture.Get(r.PVs, r.Volume), fixture.Driver))
	fixture.Delete(r.PVs, r.Volume)
	_, err := attach.ProtectPV(t.Context(), r.PVs, fixture.Get(r.PVs, r.Volume), fixture.Driver)
	require.ErrorContains(t, err, "is being deleted")
}

func TestAnOperatorsEditOfWhatTheAttacherWroteNeedsASync(t *testing.T) {
	for _, edit := range []string{fixture.NoFinalizers, fixture.RecordNodeID("m2")} {
		r, _ := rig(t)
		r.Sync(r.Attacher())
		old := r.VA()
		assert.True(t, attach.NeedsSync(old, fixture.Patch(r.VAs, r.Name, edit)), edit)
	}
}

func TestBeginDetachReadsTheLiveObject(t *testing.T) {
	r, _ := rig(t)
	r.Sync(r.Attacher())

	// One that is not being deleted needs no unpublish.
	_, err := attach.BeginDetach(t.Context(), r.VAs, r.VA())
	assert.True(t, preconditions.IsSuperseded(err))

	// A cache still shows it as terminating after the detach has finished.
	fixture.Delete(r.VAs, r.Name)
	cached := r.VA()
	begun := fixture.Must(attach.BeginDetach(t.Context(), r.VAs, cached))
	fixture.Must(attach.FinishDetach(t.Context(), r.VAs, begun))
	_, err = attach.BeginDetach(t.Context(), r.VAs, cached)
	assert.True(t, preconditions.IsGone(err))

	// A successor has taken the name.
	r.Create()
	_, err = attach.BeginDetach(t.Context(), r.VAs, cached)
	assert.True(t, preconditions.IsReplaced(err))
}

func TestTheStoredRecord(t *testing.T) {
	stored := strings.TrimSpace(string(fixture.Must(os.ReadFile("testdata/publish-v1.json"))))
	want := fixture.VolumeSpec("disk-1").CSI
	want.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: "storage", Name: "array"}
	client := fakeapi.New().Client()
	va := fixture.Attachment(client, attach.Name(fixture.Driver, "disk-1", "node"), "pv", "node")
	for _, nodeID := range []string{"i-1", "i-2"} {
		va = fixture.Must(attach.BeginPublish(t.Context(), client.StorageV1().VolumeAttachments(), va, want, nodeID))
		va = fixture.Must(attach.FinishAttach(t.Context(), client.StorageV1().VolumeAttachments(), va, nil))
	}
	assert.Equal(t, stored, va.Annotations["csistate/publish"])

	for text, readable := range map[string]bool{
		stored: true,
		strings.Replace(stored, "{", `{"later":1,`, 1): true,
		strings.Replace(stored, "disk-1", "disk-2", 1): false, // it does not hash to the name
		stored[:20]: false,
		"":          false,
		"null":      false,
	} {
		va.Annotations["csistate/publish"] = text
		volume, _ := attach.RecordedPublish(va)
		if readable {
			assert.Equal(t, want, volume, text)
		} else {
			assert.Nil(t, volume, text)
		}
	}
}

func TestTheStepsRefuseToRecordACallThatWasNotSent(t *testing.T) {
	r, client := rig(t)
	vas := client.StorageV1().VolumeAttachments()
	notSent := preconditions.Call{}.Do(t.Context())
	_, err := attach.FailAttach(t.Context(), vas, r.VA(), notSent)
	assert.True(t, preconditions.IsNotSent(err))
	_, err = attach.MarkUncertainOnDetachError(t.Context(), vas, r.VA(), notSent)
	assert.True(t, preconditions.IsNotSent(err))
	assert.Empty(t, fixture.Requests(client))
}
