package hazards

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// A Phase is the cost of many calls of one function at once.
type Phase struct {
	Name              string
	Requests, Written int64
	Took              time.Duration
}

// Crowd calls each of Acquire, Release, Publish and Unpublish count times at once, on one volume. Every
// call must succeed, in at most three requests.
func Crowd(t testing.TB, client kubernetes.Interface, count int) (phases []Phase) {
	const multiNodeMultiWriter = 5
	ctx := t.Context()
	configMaps := &fixture.CountedConfigMaps{ConfigMapInterface: client.CoreV1().ConfigMaps(fixture.Namespace)}
	store := fixture.Must(claims.NewConfigMapStore(configMaps, nameFor(t)))
	done := func(context.Context, string, claims.Claim) error { return nil }
	cfg := claims.Config{Store: store, NodeUnpublish: done, ControllerUnpublish: done}
	ledger := fixture.Must(claims.NewLedger(cfg, claims.Schedule{}))

	// atOnce makes the calls, after which the record must have this many claims left.
	atOnce := func(name string, left int, call func(id string) error) {
		var running sync.WaitGroup
		gate := make(chan struct{})
		for i := range count {
			running.Go(func() {
				<-gate
				if err := call(fmt.Sprint(i)); err != nil {
					t.Error(err)
				}
			})
		}
		configMaps.Taken()
		began := time.Now()
		close(gate)
		running.Wait()
		phase := Phase{Name: name, Took: time.Since(began)}
		phase.Requests, phase.Written = configMaps.Taken()
		phases = append(phases, phase)
		stored := len(fixture.Must(store.Get(ctx, "disk")).Claims)
		if stored != left || phase.Requests > 3*int64(count) {
			t.Fatalf("%d calls of %s took %d requests and left %d claims", count, name, phase.Requests, stored)
		}
	}
	holder := func(id string) claims.Holder { return claims.Holder{Kind: "Job", Name: id} }
	atOnce("acquire", count, func(id string) error {
		claim := claims.Claim{Holder: holder(id), NodeID: id, Mode: claims.ManyWriters}
		return claims.Acquire(ctx, store, "disk", claim)
	})
	atOnce("release", 0, func(id string) error { return claims.Release(ctx, cfg, "disk", holder(id)) })
	atOnce("publish", count, func(id string) error {
		p := claims.Publication{Volume: "disk", NodeID: id, AccessMode: multiNodeMultiWriter}
		return ledger.Publish(ctx, p, func(context.Context) error { return nil })
	})
	atOnce("unpublish", 0, func(id string) error {
		return ledger.Unpublish(ctx, "disk", id, func(context.Context, string) error { return nil })
	})
	return phases
}
