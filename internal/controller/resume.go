package controller

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// listWatch returns the source of one informer, which goes on after etcd is restored from a backup.
func listWatch[L list](client listWatcher[L]) *cache.ListWatch {
	r := &resumer[L]{client: client}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return r.List(ctx, options)
		},
		WatchFuncWithContext: r.Watch,
	}
}

// A resumer is one informer's client. It makes the informer list again once etcd has been restored from a backup.
// An informer would resume its watch at a resourceVersion that is now in the future, which the server accepts in
// silence. That costs a list after an outage, one short list after a watch has broken otherwise, and none after a
// watch that ran its time.
type resumer[L list] struct {
	client listWatcher[L]
	due    time.Time // when the latest watch times out
}

func (r *resumer[L]) List(ctx context.Context, options metav1.ListOptions) (L, error) {
	r.due = time.Time{}
	return r.client.List(ctx, options)
}

func (r *resumer[L]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	suspect := time.Now().Before(r.due) && options.SendInitialEvents == nil
	r.due = time.Now().Add(time.Duration(ptr.Deref(options.TimeoutSeconds, 0)) * time.Second)
	events, err := r.client.Watch(ctx, options)
	if utilnet.IsConnectionRefused(err) { // by the time the server is back, it may have passed our version again
		return nil, apierrors.NewResourceExpired(err.Error())
	}
	if err == nil && suspect { // in this order, a later restore breaks the watch again
		if err = r.reached(ctx, options.ResourceVersion); err != nil {
			events.Stop()
			events = nil
		}
	}
	return events, err
}

// reached fails if the store is older than version. A wrong result from a server whose versions have no order
// costs only a list.
func (r *resumer[L]) reached(ctx context.Context, version string) error {
	latest, err := r.client.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	order, err := resourceversion.CompareResourceVersion(latest.GetResourceVersion(), version)
	if err == nil && order < 0 {
		return apierrors.NewResourceExpired("the store has gone back from resourceVersion " + version)
	}
	return nil
}
