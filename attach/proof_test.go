package attach_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
)

func TestAPublishNeedsAReplyThatShowsItsRecord(t *testing.T) {
	for lacking, strip := range map[string]func(*storagev1.VolumeAttachment){
		"the finalizer":  func(va *storagev1.VolumeAttachment) { va.Finalizers = nil },
		"the annotation": func(va *storagev1.VolumeAttachment) { va.Annotations = nil },
	} {
		r, client := rig(t)
		fixture.Webhook(client, strip)
		err := r.Try(r.Attacher())
		require.ErrorContains(t, err, "lacks "+lacking)
		assert.True(t, preconditions.IsNotSent(err))
		r.Expect(hazards.Calls{}, hazards.PublishedTo{})
	}

	r, client := rig(t)
	fixture.Webhook(client, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
	require.ErrorContains(t, r.Try(r.Attacher()), "admission webhook")
	r.Expect(hazards.Calls{}, hazards.PublishedTo{})
}

func TestAnAttachCountsOnlyIfTheReplyShowsIt(t *testing.T) {
	r, client := rig(t)
	begun := fixture.Must(attach.BeginPublish(t.Context(), r.VAs, r.VA(), r.Source(), "m1"))
	fixture.Webhook(client, func(va *storagev1.VolumeAttachment) { va.Status.Attached = false })
	_, err := attach.FinishAttach(t.Context(), client.StorageV1().VolumeAttachments(), begun, nil)
	require.ErrorContains(t, err, "lacks status.attached")
}
