package claims

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// A term is one run of a Watcher.
type term struct {
	cfg      *Config
	schedule Schedule
	queue    workqueue.TypedDelayingInterface[string]
	backoff  workqueue.TypedRateLimiter[string]
	resweep  chan struct{}

	observing sync.Mutex

	mu        sync.Mutex
	holders   holderIndex
	notBefore map[string]time.Time // for each volume in backoff
	urged     map[string]bool      // the volumes that Notify has named since their last turn
}

// The backoff is keyed by volume. No volume has an ID that is not valid UTF-8.
const (
	subscribeKey = "\xffsubscribe"
	listKey      = "\xfflist"
)

func newTerm(cfg *Config, schedule Schedule) *term {
	return &term{
		cfg: cfg, schedule: schedule,
		queue:     workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{}),
		backoff:   workqueue.NewTypedItemExponentialFailureRateLimiter[string](schedule.RetryStart, schedule.RetryMax),
		resweep:   make(chan struct{}, 1),
		notBefore: map[string]time.Time{},
		urged:     map[string]bool{},
	}
}

func (t *term) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer t.queue.ShutDown()

	tried := make(chan struct{})
	running.Go(func() { t.subscribe(ctx, sync.OnceFunc(func() { close(tried) })) })
	<-tried
	// The workers start after the pass, so that they never meet it on a volume.
	err := t.cfg.pass(ctx, t.index, func(o Outcome) {
		if t.observe(o); o.Err != nil && o.Volume != "" {
			t.retry(o.Volume)
		}
	})
	for range t.cfg.Workers {
		running.Go(func() { t.work(ctx) })
	}
	for {
		wait := t.schedule.Sweep
		if err == nil {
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
		err = t.cfg.eachRecord(ctx, func(r Record) { t.queue.Add(r.Volume) }, t.observe)
	}
}

// subscribe queues each volume whose record changes. It calls tried after each try to subscribe.
func (t *term) subscribe(ctx context.Context, tried func()) {
	for first := true; ; first = false {
		changes, err := t.cfg.Store.Watch(ctx)
		tried()
		if started := time.Now(); err == nil {
			if !first { // changes may have been missed
				select {
				case t.resweep <- struct{}{}:
				default:
				}
			}
			for volume := range changes {
				t.queue.Add(volume)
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
	for ctx.Err() == nil {
		volume, closed := t.queue.Get()
		if closed {
			return
		}
		if wait := t.wait(volume); wait > 0 {
			t.queue.AddAfter(volume, wait) // a failing release's own checkpoint must not wake it
		} else if t.reap(ctx, volume) {
			t.backoff.Forget(volume)
		} else {
			t.retry(volume)
		}
		t.queue.Done(volume)
	}
}

// reap works on one volume, and reports whether all went well.
func (t *term) reap(ctx context.Context, volume string) bool {
	record, err := t.cfg.Store.Get(ctx, volume)
	if err != nil {
		t.observe(unread(volume, err))
		return false
	}
	t.index(record)
	ok := true
	t.cfg.reapRecord(ctx, record, func(o Outcome) {
		t.observe(o)
		ok = ok && o.Err == nil
	})
	return ok
}

func (t *term) observe(o Outcome) {
	if t.cfg.Observe != nil {
		t.observing.Lock()
		defer t.observing.Unlock()
		t.cfg.Observe(o)
	}
}

// wait returns how much of a volume's backoff is left, and ends the backoff if none is.
func (t *term) wait(volume string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if left := time.Until(t.notBefore[volume]); left > 0 && !t.urged[volume] {
		return left
	}
	delete(t.notBefore, volume)
	delete(t.urged, volume)
	return 0
}

func (t *term) retry(volume string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, waiting := t.notBefore[volume]; !waiting {
		delay := t.backoff.When(volume)
		t.notBefore[volume] = time.Now().Add(delay)
		t.queue.AddAfter(volume, delay)
	}
}

// index runs before a record's liveness checks, so a holder that stops after its check is found.
func (t *term) index(r Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holders.set(r)
}

func (t *term) notify(holder Holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for volume := range t.holders.volumes[holder] {
		t.urged[volume] = true
		t.queue.Add(volume)
	}
}
