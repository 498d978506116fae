// Package controller has the parts of a controller that do not depend on what it controls: caches and
// work queues.
package controller

import (
	"context"
	"hash/crc32"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// pageSize is how many objects of a list are in memory in decoded form at once.
const pageSize = 1000

// A Cache reads a caller's informer, or one that stores each object as protobuf. Its objects must not be changed.
type Cache[T any, P Kind[T]] struct{ cache.SharedIndexInformer }

type listWatcher[L list] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

// NewCache returns the factory's informer of a kind or, if factory is nil, one of its own that drops managedFields.
func NewCache[T any, P Kind[T], L list](factory informers.SharedInformerFactory, client listWatcher[L], resync time.Duration) Cache[T, P] {
	if factory != nil {
		return Cache[T, P]{shared(factory, P(new(T)))}
	}
	return NewTrimmedCache(client, resync, func(obj P) P {
		obj.SetManagedFields(nil)
		return obj
	})
}

// NewTrimmedCache returns a cache of what trim keeps of each object, which must include its namespace, name and
// resourceVersion.
func NewTrimmedCache[T any, P Kind[T], L list](client listWatcher[L], resync time.Duration, trim func(P) P) Cache[T, P] {
	store := func(obj runtime.Object) (*encoded, error) {
		if e, ok := obj.(*encoded); ok { // the transform also gets the items of listEncoded
			return e, nil
		}
		return encode(trim(obj.(P)))
	}
	client = &resumer[L]{client: client}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listEncoded(ctx, client, store)
		},
		WatchFuncWithContext: client.Watch,
	}
	informer := cache.NewSharedIndexInformer(source, P(new(T)), resync, cache.Indexers{})
	_ = informer.SetTransform(func(obj any) (any, error) { // it fails only once the informer has started
		return store(obj.(runtime.Object))
	})
	return Cache[T, P]{informer}
}

// listEncoded encodes each page before it asks for the next. An informer's own list is decoded whole before
// the transform sees any of it, and at resourceVersion 0 the server ignores the limit.
func listEncoded[L list](ctx context.Context, client listWatcher[L], store func(runtime.Object) (*encoded, error)) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		items := &internalversion.List{}
		items.ResourceVersion, items.Continue = page.GetResourceVersion(), page.GetContinue()
		return items, meta.EachListItem(page, func(obj runtime.Object) error {
			item, err := store(obj)
			items.Items = append(items.Items, item)
			return err
		})
	})
	all, _, err := pages.List(ctx, metav1.ListOptions{Limit: pageSize})
	return all, err
}

// Get is a lister's Get.
func (c Cache[T, P]) Get(key string) (*T, error) {
	item, found, err := c.GetStore().GetByKey(key)
	if err != nil {
		return nil, err
	}
	if !found {
		kind := strings.ToLower(reflect.TypeFor[T]().Name())
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: kind}, key)
	}
	return decode[T, P](item), nil
}

// Snapshot returns the objects that are cached now. It decodes each when the loop reaches it.
func (c Cache[T, P]) Snapshot() iter.Seq[*T] {
	items := c.GetStore().List()
	return func(yield func(*T) bool) {
		for _, item := range items {
			if !yield(decode[T, P](item)) {
				return
			}
		}
	}
}

// Index returns a function that finds the objects that have a key. Those who share an informer and a name
// share the index. An informer spends 400 bytes on each value of an index, so the keys share 1,024 values.
func (c Cache[T, P]) Index(name string, keysOf func(*T) []string) (func(key string) ([]*T, error), error) {
	bucket := func(key string) string { return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key)) % 1024)) }
	bucketsOf := func(item any) (buckets []string, _ error) {
		for _, key := range keysOf(decode[T, P](item)) {
			buckets = append(buckets, bucket(key))
		}
		return buckets, nil
	}
	find := func(key string) (found []*T, err error) {
		items, err := c.GetIndexer().ByIndex(name, bucket(key))
		for _, item := range items {
			if obj := decode[T, P](item); slices.Contains(keysOf(obj), key) {
				found = append(found, obj)
			}
		}
		return found, err
	}
	err := c.AddIndexers(cache.Indexers{name: bucketsOf})
	if _, missing := find(""); missing != nil {
		return nil, err
	}
	return find, nil
}

// A Change is an informer's event. Old is nil for an add, and New for a delete.
type Change[T any] struct {
	Old, New *T
	// Final is true if Old is from a watch's delete event, and not only the last copy that was cached.
	Final bool
}

// OnChange calls changed for each event, until stop is called. It leaves out the adds of the first list, which
// a Snapshot has.
func (c Cache[T, P]) OnChange(resync time.Duration, changed func(Change[T])) (stop func(), err error) {
	handler := cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, initial bool) {
			if !initial {
				changed(Change[T]{New: decode[T, P](item)})
			}
		},
		UpdateFunc: func(old, item any) { changed(Change[T]{Old: decode[T, P](old), New: decode[T, P](item)}) },
		DeleteFunc: func(item any) {
			tombstone, unknown := item.(cache.DeletedFinalStateUnknown)
			if unknown {
				item = tombstone.Obj
			}
			if item != nil {
				changed(Change[T]{Old: decode[T, P](item), Final: !unknown})
			}
		},
	}
	registration, err := c.AddEventHandlerWithResyncPeriod(handler, resync)
	return func() { _ = c.RemoveEventHandler(registration) }, err // that fails only for another informer's
}
