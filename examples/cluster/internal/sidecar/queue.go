package sidecar

import (
	"context"
	"sync"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// A Queue retries a key with exponential backoff until its sync succeeds.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	sync func(ctx context.Context, key string) error
}

// NewQueue returns a queue with the backoff that the flags give.
func (o *Options) NewQueue(sync func(ctx context.Context, key string) error) *Queue {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](o.RetryStart, o.RetryMax)
	return &Queue{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(backoff), sync: sync}
}

// Run works until ctx ends, and returns when its workers have.
func (q *Queue) Run(ctx context.Context, workers int) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { q.work(ctx) })
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}

func (q *Queue) work(ctx context.Context) {
	for {
		key, shutDown := q.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := q.sync(ctx, key); err != nil {
			klog.V(2).InfoS("Will retry", "key", key, "err", err)
			q.AddRateLimited(key)
		} else {
			q.Forget(key)
		}
		q.Done(key)
	}
}

// OnChange calls changed for each event of an informer. old is nil for an add, and updated for a delete.
func OnChange[T any](informer cache.SharedInformer, changed func(old, updated *T)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(nil, obj.(*T)) },
		UpdateFunc: func(old, obj any) { changed(old.(*T), obj.(*T)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if last, ok := obj.(*T); ok {
				changed(last, nil)
			}
		},
	})
	return err
}
