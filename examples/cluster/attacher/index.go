package main

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// indexByVolume returns a function that finds the cached VolumeAttachments of a PersistentVolume.
func indexByVolume(informer cache.SharedIndexInformer) (func(pv string) ([]*storagev1.VolumeAttachment, error), error) {
	const index = "persistentVolumeName"
	err := informer.AddIndexers(cache.Indexers{index: func(obj any) ([]string, error) {
		return []string{ptr.Deref(obj.(*storagev1.VolumeAttachment).Spec.Source.PersistentVolumeName, "")}, nil
	}})
	return func(pv string) (vas []*storagev1.VolumeAttachment, err error) {
		objects, err := informer.GetIndexer().ByIndex(index, pv)
		for _, obj := range objects {
			vas = append(vas, obj.(*storagev1.VolumeAttachment))
		}
		return vas, err
	}, err
}
