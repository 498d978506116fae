package attach

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A lastCopy is a VolumeAttachment as it was last seen. An Attacher holds one for each attached volume and
// seldom needs the whole object, so that is kept as protobuf, in a third of the memory.
type lastCopy struct {
	uid             types.UID
	resourceVersion string
	hasFinalizer    bool
	encoded         []byte
}

func lastCopyOf(va *storagev1.VolumeAttachment) *lastCopy {
	trimmed := *va
	trimmed.ManagedFields = nil
	encoded, _ := trimmed.Marshal() // a VolumeAttachment always encodes
	return &lastCopy{
		uid:             va.UID,
		resourceVersion: va.ResourceVersion,
		hasFinalizer:    hasFinalizer(va),
		encoded:         encoded,
	}
}

// object returns the VolumeAttachment without its managedFields, or nil if c is nil.
func (c *lastCopy) object() *storagev1.VolumeAttachment {
	if c == nil {
		return nil
	}
	va := &storagev1.VolumeAttachment{}
	_ = va.Unmarshal(c.encoded) // Marshal wrote it
	return va
}
