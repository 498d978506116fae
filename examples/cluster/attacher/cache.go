package main

import (
	"context"
	"hash/crc32"
	"iter"
	"reflect"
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
	"k8s.io/client-go/tools/cache"
)

// pageSize is how many objects of a list are in memory in decoded form at once.
const pageSize = 1000

// A compactCache is an informer of a cluster-scoped kind that stores each object as protobuf, in a fraction
// of the memory. Each read decodes a new copy, which has every field but managedFields.
type compactCache[T any, P pointerTo[T]] struct{ cache.SharedIndexInformer }

// A listWatcher is the typed client of one kind.
type listWatcher[L list] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

func newCache[T any, P pointerTo[T], L list](client listWatcher[L], resync time.Duration) compactCache[T, P] {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listEncoded(ctx, client)
		},
		WatchFuncWithContext: client.Watch,
	}
	informer := cache.NewSharedIndexInformer(source, P(new(T)), resync, cache.Indexers{})
	_ = informer.SetTransform(func(obj any) (any, error) { // it fails only once the informer has started
		return encode(obj.(runtime.Object))
	})
	return compactCache[T, P]{informer}
}

// listEncoded encodes each page before it asks for the next. An informer's own list is decoded whole before
// the transform sees any of it, and at resourceVersion 0 the server ignores the limit.
func listEncoded[L list](ctx context.Context, client listWatcher[L]) (*internalversion.List, error) {
	all := &internalversion.List{}
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, err := client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(obj runtime.Object) error {
			item, err := encode(obj)
			all.Items = append(all.Items, item)
			return err
		})
		if err != nil {
			return nil, err
		}
		if page.GetContinue() == "" {
			all.ResourceVersion = page.GetResourceVersion()
			return all, nil
		}
		options.Continue = page.GetContinue()
	}
}

// get is a lister's Get.
func (c compactCache[T, P]) get(name string) (*T, error) {
	item, found, err := c.GetStore().GetByKey(name)
	if err != nil {
		return nil, err
	}
	if !found {
		kind := strings.ToLower(reflect.TypeFor[T]().Name())
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: kind}, name)
	}
	return decode[T, P](item), nil
}

// snapshot returns the objects that are cached now. It decodes each when the loop reaches it.
func (c compactCache[T, P]) snapshot() iter.Seq[*T] {
	items := c.GetStore().List()
	return func(yield func(*T) bool) {
		for _, item := range items {
			if !yield(decode[T, P](item)) {
				return
			}
		}
	}
}

// index returns a function that finds the objects that have a key. An informer spends 400 bytes on each
// value of an index, so the keys share 1,024 values.
func (c compactCache[T, P]) index(keyOf func(*T) string) (func(key string) ([]*T, error), error) {
	const name = "bucket"
	bucket := func(key string) string { return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key)) % 1024)) }
	bucketOf := func(item any) ([]string, error) { return []string{bucket(keyOf(decode[T, P](item)))}, nil }
	if err := c.AddIndexers(cache.Indexers{name: bucketOf}); err != nil {
		return nil, err
	}
	return func(key string) (found []*T, err error) {
		items, err := c.GetIndexer().ByIndex(name, bucket(key))
		for _, item := range items {
			if obj := decode[T, P](item); keyOf(obj) == key {
				found = append(found, obj)
			}
		}
		return found, err
	}, nil
}

// onChange calls changed for each event. old is nil for an add, and updated for a delete.
func (c compactCache[T, P]) onChange(changed func(old, updated *T)) error {
	_, err := c.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { changed(nil, decode[T, P](item)) },
		UpdateFunc: func(old, item any) { changed(decode[T, P](old), decode[T, P](item)) },
		DeleteFunc: func(item any) {
			if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
				item = tombstone.Obj
			}
			if item != nil {
				changed(decode[T, P](item), nil)
			}
		},
	})
	return err
}
