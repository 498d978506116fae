package claims

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// A term is one run of a Watcher.
type term struct {
	*releaser
	*agenda
	schedule Schedule
	backoff  workqueue.TypedRateLimiter[string]
	resweep  chan struct{}

	observing sync.Mutex

	looking sync.Mutex
	looks   map[string]looks
}

// The backoff is keyed by volume. No volume has an ID that is not valid UTF-8.
const (
	subscribeKey = "\xffsubscribe"
	listKey      = "\xfflist"
)

func newTerm(r *releaser, schedule Schedule) *term {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](schedule.RetryStart, schedule.RetryMax)
	return &term{
		releaser: r,
		agenda:   newAgenda(),
		schedule: schedule,
		backoff:  backoff,
		resweep:  make(chan struct{}, 1),
		looks:    map[string]looks{},
	}
}

func (t *term) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer t.queue.ShutDown()

	tried := make(chan struct{})
	running.Go(func() { t.subscribe(ctx, sync.OnceFunc(func() { close(tried) })) })
	<-tried
	for range t.Workers {
		running.Go(func() { t.work(ctx) })
	}
	for {
		wait := t.schedule.Sweep
		if err := t.sweep(ctx); err == nil {
			t.backoff.Forget(listKey)
		} else if ctx.Err() == nil {
			t.observe(unread("", err))
			wait = min(wait, t.backoff.When(listKey))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		case <-t.resweep:
		}
	}
}

// sweep queues every record.
func (t *term) sweep(ctx context.Context) error {
	t.beginListing()
	err := t.eachRecord(ctx, t.noteListed, t.observe)
	t.endListing(err == nil)
	return err
}

// subscribe queues each volume whose record changes. It calls tried after each try to subscribe.
func (t *term) subscribe(ctx context.Context, tried func()) {
	for first := true; ; first = false {
		changes, err := t.Store.Watch(ctx)
		tried()
		started := time.Now()
		if err == nil {
			if !first { // changes may have been missed
				select {
				case t.resweep <- struct{}{}:
				default:
				}
			}
			for volume := range changes {
				t.noteChange(volume)
			}
			if time.Since(started) > t.schedule.RetryStart {
				t.backoff.Forget(subscribeKey)
			}
		} else if ctx.Err() == nil {
			t.observe(Outcome{Verdict: Failed, Reason: "the store cannot be watched", Err: err})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(t.backoff.When(subscribeKey)):
		}
	}
}

func (t *term) work(ctx context.Context) {
	for {
		volume, closed := t.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		todo := t.take(volume)
		if err := t.look(ctx, volume, todo); err != nil {
			t.observe(unread(volume, err))
			t.postpone(volume, todo, t.backoff.When(volume))
		}
		t.queue.Done(volume)
	}
}

func (t *term) observe(o Outcome) {
	t.observing.Lock()
	defer t.observing.Unlock()
	t.Config.observe(o)
}
