package e2e

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
)

// delayNext makes the next call of an operation on a volume time out. It takes effect when land is called.
func (s *site) delayNext(op, volume string) (land func()) {
	var first sync.Once
	delayed := make(chan func(), 1)
	s.array.SetHook(func(call backend.Call, apply func()) (err error) {
		if call.Op == op && call.Volume == volume {
			first.Do(func() {
				time.Sleep(time.Until(call.Deadline))
				delayed <- apply
				err = status.Error(codes.DeadlineExceeded, "still queued")
			})
		}
		if err == nil {
			apply()
		}
		return err
	})
	return func() { (<-delayed)() }
}

// ListVolumes is called only once an hour, so only a follow-up can repair.
func TestALateCallIsFollowedUp(t *testing.T) {
	t.Parallel()
	s := startPlane(t).withVolumes(2)
	s.idle("attacher", 3, append(elected, "--timeout=2s", "--reconcile-sync=1h", "--follow-ups=2s,10s,1m"))

	// An unpublish times out, and lands after the volume has been attached again.
	s.attach("v0", "a")
	land := s.delayNext(backend.Unpublish, "v0")
	s.detach("v0", "a")
	s.attach("v0", "a")
	land()
	s.awaitPublished("v0", "a/m1")
	assert.Equal(t, attach.Attached, attach.StateOf(s.attachment("v0", "a")))

	// A publish times out, and lands after the volume has been detached.
	land = s.delayNext(backend.Publish, "v1")
	s.attach("v1", "a")
	s.detach("v1", "a")
	land()
	s.awaitPublished("v1")
}
