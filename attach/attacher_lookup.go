package attach

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/object"
)

// A target is what the caches say of a VolumeAttachment's volume and node.
type target struct {
	pv        *corev1.PersistentVolume     // as stored; nil for an inline volume
	spec      *corev1.PersistentVolumeSpec // in CSI form
	volumeErr error                        // why there is no spec

	// source is the volume to unpublish. It may be known when spec is not.
	source *corev1.CSIPersistentVolumeSource

	nodeID  string
	nodeErr error // why there is no nodeID
}

// target reads the caches. The volume that was published is the one in va's annotation or, failing that,
// remembered. A PersistentVolume that now has another handle is an error.
func (a *Attacher) target(va *storagev1.VolumeAttachment, remembered *corev1.CSIPersistentVolumeSource) (t target) {
	t.nodeID, t.nodeErr = a.nodeID(va)
	recorded, _ := RecordedPublish(va)
	t.source = cmp.Or(recorded, remembered)
	t.pv, t.spec, t.volumeErr = a.volume(va)
	switch {
	case t.volumeErr != nil:
	case t.source != nil && t.source.VolumeHandle != t.spec.CSI.VolumeHandle:
		present, published := t.spec.CSI.VolumeHandle, t.source.VolumeHandle
		t.volumeErr = fmt.Errorf("the volume's handle is now %q, not %q", present, published)
		t.spec = nil
	default:
		t.source = t.spec.CSI
	}
	return t
}

// volume returns va's PersistentVolume, unless its spec is inline, and that spec in CSI form.
func (a *Attacher) volume(va *storagev1.VolumeAttachment) (*corev1.PersistentVolume, *corev1.PersistentVolumeSpec, error) {
	name, inline := va.Spec.Source.PersistentVolumeName, va.Spec.Source.InlineVolumeSpec
	if (name == nil) == (inline == nil) {
		return nil, nil, errors.New("the source must be either a PersistentVolume or an inline spec")
	}
	if inline != nil {
		spec, err := a.translate(&corev1.PersistentVolume{Spec: *inline})
		return nil, spec, err
	}
	pv, err := a.CachedVolume(*name)
	if err == nil {
		err = object.Check(pv)
	}
	if err != nil {
		return nil, nil, notCached("PersistentVolume", *name, err)
	}
	spec, err := a.translate(pv)
	return pv, spec, err
}

func (a *Attacher) translate(pv *corev1.PersistentVolume) (_ *corev1.PersistentVolumeSpec, err error) {
	if a.Translate != nil {
		pv, err = a.Translate(pv)
	}
	if err != nil {
		return nil, fmt.Errorf("translate the volume: %w", object.Unrelated(err))
	}
	if pv == nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != a.Driver {
		return nil, fmt.Errorf("the volume is not a CSI volume of the driver %q", a.Driver)
	}
	return &pv.Spec, nil
}

// nodeID returns the ID under which the driver is now registered on va's node.
func (a *Attacher) nodeID(va *storagev1.VolumeAttachment) (string, error) {
	csiNode, err := a.CachedCSINode(va.Spec.NodeName)
	if err != nil {
		return "", notCached("CSINode", va.Spec.NodeName, err)
	}
	if csiNode != nil {
		for _, driver := range csiNode.Spec.Drivers {
			if driver.Name == a.Driver && driver.NodeID != "" {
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
