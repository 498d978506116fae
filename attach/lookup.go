package attach

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/object"
)

// volume returns the spec of va's volume, and its PersistentVolume unless the spec is inline.
func (a *Attacher) volume(va *storagev1.VolumeAttachment) (spec *corev1.PersistentVolumeSpec, pv *corev1.PersistentVolume, err error) {
	spec = va.Spec.Source.InlineVolumeSpec
	if name := va.Spec.Source.PersistentVolumeName; (name == nil) == (spec == nil) {
		return nil, nil, errors.New("the source must be either a PersistentVolume or an inline spec")
	} else if name != nil {
		if pv, err = a.CachedVolume(*name); err == nil {
			err = object.Check(pv)
		}
		if err != nil {
			return nil, nil, notCached("PersistentVolume", *name, err)
		}
		spec = &pv.Spec
	}
	if spec.CSI == nil || spec.CSI.Driver != a.Driver {
		return nil, nil, fmt.Errorf("the volume is not a CSI volume of the driver %q", a.Driver)
	}
	return spec, pv, nil
}

// nodeID returns the ID under which the driver is now registered on va's node.
func (a *Attacher) nodeID(va *storagev1.VolumeAttachment) (string, error) {
	csiNode, err := a.CachedCSINode(va.Spec.NodeName)
	if err != nil {
		return "", notCached("CSINode", va.Spec.NodeName, err)
	}
	if csiNode != nil {
		for _, driver := range csiNode.Spec.Drivers {
			if driver.Name == a.Driver {
				return driver.NodeID, nil
			}
		}
	}
	return "", fmt.Errorf("the driver %q is not registered on CSINode %q", a.Driver, va.Spec.NodeName)
}

// notCached does not wrap err, whose NotFound would read as the VolumeAttachment being gone.
func notCached(kind, name string, err error) error {
	return fmt.Errorf("read %s %q: %s", kind, name, err.Error())
}
