package attach_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
)

const errTimedOut = fixture.StatusError(drivererr.DeadlineExceeded)

var (
	attached, detached        = hazards.Attached, hazards.Detached
	alreadyAttached, noObject = hazards.AlreadyAttached, hazards.NoObject

	rolledBack = hazards.Did(hazards.Publish("m1", attach.Wanted), hazards.Unpublish("m1", attach.RollBack))

	publishAgain   = hazards.Step{Action: attach.CallPublish, Reason: attach.Wanted, NodeID: "m1", FollowUp: true}
	unpublishAgain = hazards.Step{
		Action: attach.CallUnpublish, Reason: attach.Terminating, NodeID: "m1", FollowUp: true,
	}
)

// unpublish is the call for a VolumeAttachment that is being deleted.
func unpublish(nodeID string) hazards.Step { return hazards.Unpublish(nodeID, attach.Terminating) }

// A timedRig is a rig with one attacher, on a fake clock.
type timedRig struct {
	*hazards.AttachRig
	a      *attach.Attacher
	client *fake.Clientset
}

func timed(t *testing.T, name string, play func(*testing.T, timedRig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r, client := rig(t)
			play(t, timedRig{AttachRig: r, a: r.Attacher(), client: client})
		})
	})
}

// does checks the outcome of one sync.
func (r timedRig) does(want hazards.Outcome) {
	r.T.Helper()
	require.Equal(r.T, want, r.Reconcile(r.a))
}

// failOnce has one sync's call end in err, with no effect yet.
func (r timedRig) failOnce(call string, err error) {
	r.T.Helper()
	r.Refuse[call] = err
	require.ErrorIs(r.T, r.Try(r.a), err)
	delete(r.Refuse, call)
}

// detachAfter attaches the volume, and detaches it at the second try.
func (r timedRig) detachAfter(err error) {
	r.does(attached)
	fixture.Delete(r.VAs, r.Name)
	r.failOnce("unpublish m1", err)
	r.does(detached)
	r.Sync(r.a) // the delete event
}

// attachAndDetachAfterATimeout leaves a publish on its way, and the object gone.
func (r timedRig) attachAndDetachAfterATimeout() {
	r.failOnce("publish m1", errTimedOut)
	r.does(attached)
	fixture.Delete(r.VAs, r.Name)
	r.does(detached.AgainIn(30 * time.Second))
}

// onNodeB creates the volume's VolumeAttachment on a second node, with the ID b1.
func (r timedRig) onNodeB() string {
	fixture.CSINode(r.Admin, fixture.Node(r.Admin, "b"), "b1")
	return fixture.Attachment(r.Admin, attach.Name(fixture.Driver, r.Volume, "b"), r.Volume, "b").Name
}

func TestALateUnpublishIsFollowedUp(t *testing.T) {
	timed(t, "it lands 90 seconds after a re-attach", func(t *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		r.Create()
		r.does(attached.AgainIn(30 * time.Second))
		time.Sleep(29 * time.Second)
		r.does(alreadyAttached.AgainIn(time.Second))
		time.Sleep(time.Second)
		r.client.ClearActions()
		r.does(hazards.Did(publishAgain).AgainIn(90 * time.Second))
		requests := fixture.Requests(r.client)
		assert.Equal(t, []string{"patch volumeattachments"}, requests, "a follow-up costs one request")

		time.Sleep(time.Minute)
		r.Backend("m1", false) // the unpublish that timed out lands
		time.Sleep(30 * time.Second)
		r.Calls = nil
		r.Sync(r.a)
		r.Expect(hazards.Calls{"publish m1"}, hazards.PublishedTo{"m1"})

		time.Sleep(8 * time.Minute)
		r.does(hazards.Did(publishAgain))
		r.does(alreadyAttached)
	})
	timed(t, "a publish to another node is repeated too", func(t *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		assert.Equal(t, 30*time.Second, fixture.Must(r.a.Reconcile(t.Context(), r.onNodeB())).RequeueAfter)
	})
	timed(t, "a failed follow-up leaves the status, and is retried for a while", func(t *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		r.Create()
		r.Sync(r.a)
		time.Sleep(10 * time.Minute)
		r.Refuse["publish m1"] = errors.New("busy")
		r.does(hazards.FailedAt(publishAgain))
		result, err := r.a.Reconcile(t.Context(), r.Name)
		require.ErrorContains(t, err, "busy")
		assert.Zero(t, result.RequeueAfter, "the retries back off")
		assert.Equal(t, attachedTo("m1"), r.VA().Status)
		time.Sleep(11 * time.Minute)
		r.does(alreadyAttached)
	})
	timed(t, "a follow-up records new metadata", func(t *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		r.Create()
		r.Sync(r.a)
		fixture.Patch(r.VAs, r.Name, `{"status":{"attachmentMetadata":{"device":"old"}}}`, "status")
		time.Sleep(30 * time.Second)
		r.Sync(r.a)
		assert.Equal(t, "m1", r.VA().Status.AttachmentMetadata["device"])
	})
	timed(t, "not after a final error", func(_ *testing.T, r timedRig) {
		r.detachAfter(fixture.StatusError(fixture.Internal))
		r.Create()
		r.does(attached)
	})
	timed(t, "not after ten minutes", func(_ *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		time.Sleep(10*time.Minute + time.Second)
		r.Create()
		r.does(attached)
	})
	timed(t, "not once an operator has removed the finalizer", func(_ *testing.T, r timedRig) {
		r.detachAfter(errTimedOut)
		r.Create()
		r.Sync(r.a)
		fixture.Patch(r.VAs, r.Name, fixture.NoFinalizers)
		time.Sleep(30 * time.Second)
		r.does(alreadyAttached)
	})
	timed(t, "at the caller's times, or never", func(t *testing.T, r timedRig) {
		r.a.FollowUps = []time.Duration{time.Second}
		r.detachAfter(errTimedOut)
		r.Create()
		r.does(attached.AgainIn(time.Second))
		r.a.FollowUps = []time.Duration{}
		assert.Zero(t, fixture.Must(r.a.ForcePublish(t.Context(), r.Name)).RequeueAfter)
		r.a.FollowUps = []time.Duration{time.Minute, time.Second}
		require.ErrorContains(t, r.Try(r.a), "FollowUps must be positive and rising")
	})
	timed(t, "a previous leader's unpublish counts", func(_ *testing.T, r timedRig) {
		r.Sync(r.Attacher())
		fixture.Delete(r.VAs, r.Name)
		r.does(detached)
		r.Create()
		r.does(attached.AgainIn(30 * time.Second))
	})
	timed(t, "an unpublish by a leader between two of our terms counts", func(_ *testing.T, r timedRig) {
		r.a.Term = &preconditions.Term{}
		fixture.Lead(r.a.Term, 1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		fixture.Lead(r.a.Term, 3)
		r.does(detached)
		r.Create()
		r.does(attached.AgainIn(30 * time.Second))
	})
}

func TestALatePublishIsFollowedUp(t *testing.T) {
	timed(t, "it lands after the detach, and the next node is refused", func(t *testing.T, r timedRig) {
		r.Exclusive = true
		r.attachAndDetachAfterATimeout()
		time.Sleep(30 * time.Second)
		r.does(hazards.Did(unpublishAgain).AgainIn(90 * time.Second))

		r.Backend("m1", true) // the publish that timed out lands
		next := r.onNodeB()
		require.ErrorContains(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), next)), "FailedPrecondition")
		time.Sleep(90 * time.Second)
		r.Calls = nil
		r.Sync(r.a)
		require.NoError(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), next)))
		r.Expect(hazards.Calls{"unpublish m1", "publish b1"}, hazards.PublishedTo{"b1"})

		time.Sleep(8 * time.Minute)
		r.does(noObject) // some drivers would detach b1
	})
	timed(t, "not while the cache shows the volume attached by another", func(t *testing.T, r timedRig) {
		r.attachAndDetachAfterATimeout()
		next := r.onNodeB()
		require.NoError(t, fixture.ErrorOf(r.Attacher().Reconcile(t.Context(), next)))
		r.a.CachedAttachmentsOf = func(string) ([]*storagev1.VolumeAttachment, error) {
			return []*storagev1.VolumeAttachment{fixture.Get(r.VAs, next)}, nil
		}
		time.Sleep(30 * time.Second)
		r.does(noObject.AgainIn(90 * time.Second))
	})
	timed(t, "not for a successor that the cache lacks", func(_ *testing.T, r timedRig) {
		r.attachAndDetachAfterATimeout()
		r.Create()
		r.Sync(r.Attacher())
		r.a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { return nil, nil }
		time.Sleep(30 * time.Second)
		r.does(alreadyAttached.AgainIn(90 * time.Second))
	})
	timed(t, "never at the same time as a publish to another node", func(t *testing.T, r timedRig) {
		r.attachAndDetachAfterATimeout()
		next := r.onNodeB()
		time.Sleep(30 * time.Second)
		r.Calls = nil
		r.DuringCall = func() {
			assert.True(t, preconditions.IsNotSent(fixture.ErrorOf(r.a.Reconcile(t.Context(), next))))
		}
		r.Sync(r.a)
		time.Sleep(90 * time.Second)
		r.DuringCall = func() { assert.True(t, preconditions.IsNotSent(r.Try(r.a))) }
		require.NoError(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), next)))
		r.Expect(hazards.Calls{"unpublish m1", "publish b1"}, hazards.PublishedTo{"b1"})
	})
	timed(t, "a previous leader's publish counts", func(t *testing.T, r timedRig) {
		fixture.Must(attach.BeginPublish(t.Context(), r.VAs, r.VA(), r.Source(), "m1"))
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		r.does(detached.AgainIn(30 * time.Second))
	})
}

func TestAnObjectThatVanishes(t *testing.T) {
	timed(t, "in a racing delete is rolled back, however late the event comes", func(_ *testing.T, r timedRig) { // A27
		r.does(attached)
		event := r.RemoveInARace()
		r.does(noObject.GivingUpOn("m1"))
		time.Sleep(time.Hour)
		r.a.OnDelete(event)
		r.failOnce("unpublish m1", fixture.StatusError(fixture.Internal))
		time.Sleep(time.Minute)
		r.does(hazards.Did(hazards.Unpublish("m1", attach.Vanished)))
	})
	timed(t, "in a racing delete is rolled back by a process that has only the event", func(_ *testing.T, r timedRig) {
		r.Sync(r.Attacher())
		stale := r.VA()
		r.a.OnDelete(r.RemoveInARace())
		r.cache(stale)
		r.does(hazards.Did(hazards.Unpublish("m1", attach.Vanished)))
	})
	timed(t, "in a racing delete under its publish is rolled back once", func(_ *testing.T, r timedRig) {
		var event *storagev1.VolumeAttachment
		r.DuringCall = func() { event = r.RemoveInARace() }
		r.does(rolledBack)
		r.a.OnDelete(event)
		r.does(noObject)
	})
	timed(t, "in a racing delete is not rolled back under an attached successor", func(_ *testing.T, r timedRig) {
		r.does(attached)
		r.a.OnDelete(r.RemoveInARace())
		r.Create()
		r.Sync(r.Attacher())
		r.does(alreadyAttached)
		r.RemoveByHand()
		r.does(noObject.GivingUpOn("m1"))
	})
	timed(t, "is not rolled back after another leader's term", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.failOnce("publish m1", errTimedOut)
		r.elsewhere(r.Name)
		r.RemoveByHand()
		r.lead(3)
		r.does(noObject.GivingUpOn("m1"))
	})
	timed(t, "by hand is not rolled back with a successor, however much later", func(t *testing.T, r timedRig) {
		r.does(attached)
		r.RemoveByHand()
		r.does(noObject.GivingUpOn("m1"))
		time.Sleep(time.Hour)
		fixture.Must(r.a.Reconcile(t.Context(), "another"))
		r.Create()
		r.failOnce("publish m1", errTimedOut)
		r.RemoveByHand()
		r.does(noObject.GivingUpOn("m1"))
	})
	timed(t, "by hand under a new leader's unpublish is reported", func(_ *testing.T, r timedRig) {
		r.elsewhere(r.Name)
		fixture.Delete(r.VAs, r.Name)
		r.Refuse["unpublish m1"] = errTimedOut
		r.DuringCall = func() { r.RemoveByHand() }
		r.does(hazards.Did(unpublish("m1").Failing()).GivingUpOn("m1"))
	})
	timed(t, "by hand while its detach waits for a worker is reported", func(_ *testing.T, r timedRig) {
		r.elsewhere(r.Name)
		fixture.Delete(r.VAs, r.Name)
		r.a.OnDelete(r.RemoveByHand())
		r.does(noObject.GivingUpOn("m1"))
	})
	timed(t, "also under a forced publish", func(t *testing.T, r timedRig) {
		r.does(attached)
		time.Sleep(time.Hour)
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name) }
		require.NoError(t, r.Force(r.a))
		r.Expect(hazards.Calls{"publish m1", "publish m1"}, hazards.PublishedTo{"m1"})
	})
	timed(t, "a publish that was never reported is rolled back at any time", func(_ *testing.T, r timedRig) {
		r.DuringCall = func() {
			time.Sleep(5 * time.Minute)
			fixture.Remove(r.VAs, r.Name)
		}
		r.does(rolledBack)
	})
}

func TestAnEarlierNodeID(t *testing.T) {
	// renamed deletes a VolumeAttachment that was published to m1, m2 and m3, of which the last is the
	// present ID. An unpublish from each takes some time, unless its context ends first.
	renamed := func(r timedRig, takes map[string]time.Duration) {
		r.a.Timeout = 10 * time.Minute
		r.Sync(r.a)
		r.Register("m2")
		require.NoError(r.T, r.Force(r.a))
		r.Register("m3")
		r.a.PrepareUnpublish = hazards.Unpublisher(func(ctx context.Context, _, nodeID string) error {
			select {
			case <-time.After(takes[nodeID]):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		fixture.Delete(r.VAs, r.Name)
	}
	timed(t, "that hangs holds a detach for 30 seconds, with all the others", func(t *testing.T, r timedRig) { // A29
		renamed(r, map[string]time.Duration{"m3": 40 * time.Second, "m2": 20 * time.Second, "m1": time.Hour})
		start := time.Now()
		detach := hazards.Did(unpublish("m3"), unpublish("m2"), unpublish("m1").Failing(), hazards.MarkDetached)
		r.does(detach.AgainIn(time.Second))
		assert.Equal(t, 40*time.Second+30*time.Second, time.Since(start))
		assert.Nil(t, r.VA())
	})
	timed(t, "that is slow gets the whole timeout afterwards", func(_ *testing.T, r timedRig) { // A29
		renamed(r, map[string]time.Duration{"m2": 40 * time.Second})
		r.does(hazards.Did(unpublish("m3"), unpublish("m2").Failing(), hazards.MarkDetached).AgainIn(time.Second))
		r.does(hazards.Did(unpublish("m2"), unpublish("m1")))
	})
	timed(t, "holds a detach only once", func(t *testing.T, r timedRig) {
		renamed(r, map[string]time.Duration{"m2": time.Hour, "m1": time.Hour})
		down := true
		r.client.PrependReactor("patch", "volumeattachments", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down, nil, errors.New("down")
		})
		require.ErrorContains(t, r.Try(r.a), "down")
		down = false
		r.does(hazards.Did(unpublish("m3"), hazards.MarkDetached).AgainIn(time.Second))
	})
	timed(t, "that hangs afterwards gives way to a new object", func(t *testing.T, r timedRig) {
		renamed(r, map[string]time.Duration{"m2": time.Hour})
		r.Sync(r.a)
		time.AfterFunc(time.Minute-time.Second, r.Create)
		start := time.Now()
		r.Calls = nil
		_ = r.Try(r.a) // the retry, which may go on to the new object
		r.Sync(r.a)
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, []string{"publish m3"}, r.Calls)
	})
	timed(t, "is not retried once the volume is attached to another node", func(t *testing.T, r timedRig) {
		r.Sync(r.a)
		r.Register("m2")
		require.NoError(t, r.Force(r.a))
		r.Refuse["unpublish m1"] = errTimedOut
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.a)

		r.Calls = nil
		r.DuringCall = func() { assert.True(t, preconditions.IsNotSent(r.Try(r.a))) }
		require.NoError(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), r.onNodeB())))
		r.does(noObject.GivingUpOn("m1"))
		r.Expect(hazards.Calls{"publish b1"}, hazards.PublishedTo{"b1", "m1"})
	})
	timed(t, "is dropped from the annotation after eight newer ones, and reported", func(t *testing.T, r timedRig) {
		var givenUp []string
		for _, nodeID := range []string{"m1", "m2", "m3", "m4", "m5", "m6", "m7", "m8", "m9"} {
			r.Register(nodeID)
			givenUp = append(givenUp, fixture.Must(r.a.ForcePublish(t.Context(), r.Name)).GivenUp...)
		}
		assert.Equal(t, []string{"m1"}, givenUp)
	})
}

func TestMemoryGoesWithTheObject(t *testing.T) {
	timed(t, "at its delete event", func(t *testing.T, r timedRig) {
		r.does(attached)
		events := fixture.Must(r.VAs.Watch(t.Context(), metav1.ListOptions{ResourceVersion: r.VA().ResourceVersion}))
		defer events.Stop()
		fixture.Delete(r.VAs, r.Name)
		r.does(detached)
		r.does(noObject) // the cache shows the delete before its handler does
		<-events.ResultChan()
		r.a.OnDelete((<-events.ResultChan()).Object)
		r.does(noObject)
		assert.Zero(t, r.a.Remembered())
	})
	timed(t, "also for a driver with no publish call", func(t *testing.T, r timedRig) {
		r.a.PreparePublish, r.a.PrepareUnpublish = nil, nil
		r.Sync(r.a)
		fixture.Delete(r.VAs, r.Name)
		r.does(noObject)
		assert.Zero(t, r.a.Remembered())
	})
	timed(t, "or after its follow-ups, even if no sync comes for them", func(t *testing.T, r timedRig) {
		r.attachAndDetachAfterATimeout()
		r.Sync(r.a)
		time.Sleep(21 * time.Minute)
		require.NoError(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), "another")))
		assert.Zero(t, r.a.Remembered())
	})
	timed(t, "or after a forced unpublish that failed", func(t *testing.T, r timedRig) {
		r.Sync(r.Attacher())
		last := r.VA()
		fixture.Remove(r.VAs, r.Name)
		r.Refuse["unpublish m1"] = fixture.StatusError(fixture.Internal)
		require.Error(t, fixture.ErrorOf(r.a.ForceUnpublish(t.Context(), last)))
		assert.Zero(t, r.a.Remembered())
	})
	timed(t, "and belongs to one sync at a time", func(t *testing.T, r timedRig) {
		r.DuringCall = func() { assert.True(t, preconditions.IsStale(r.Force(r.a))) }
		r.does(attached)
	})
}
