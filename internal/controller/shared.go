package controller

import (
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// CheckFactory refuses a factory that may filter its informers, and accepts nil. A controller needs every object,
// and an informer that [NewCache] adds would show them all to the factory's other users too.
func CheckFactory(factory informers.SharedInformerFactory) error {
	// A factory has no getter for its options, but hands them to each of its groups.
	if factory == nil || reflect.DeepEqual(factory.Core(), core.New(factory, metav1.NamespaceAll, nil)) {
		return nil
	}
	return errors.New("its Informers must be client-go's own factory, with no namespace and no list options")
}

// shared returns a factory's informer of a kind. If the factory has none yet, it gets a [NewPlainInformer].
func shared(factory informers.SharedInformerFactory, kind runtime.Object) cache.SharedIndexInformer {
	return factory.InformerFor(kind, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		forListers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
		return NewPlainInformer(client, kind, resync, forListers)
	})
}

// NewPlainInformer returns an informer of all the objects of a kind. It is like client-go's own, but goes on after
// etcd is restored from a backup.
func NewPlainInformer(client kubernetes.Interface, kind runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	var source *cache.ListWatch
	switch kind.(type) {
	case *corev1.Node:
		source = listWatch(client.CoreV1().Nodes())
	case *corev1.PersistentVolume:
		source = listWatch(client.CoreV1().PersistentVolumes())
	case *corev1.PersistentVolumeClaim:
		source = listWatch(client.CoreV1().PersistentVolumeClaims(""))
	case *storagev1.VolumeAttachment:
		source = listWatch(client.StorageV1().VolumeAttachments())
	case *storagev1.CSINode:
		source = listWatch(client.StorageV1().CSINodes())
	}
	streaming := cache.ToListWatcherWithWatchListSemantics(source, client) // unless the client is a fake
	return cache.NewSharedIndexInformer(streaming, kind, resync, indexers)
}
