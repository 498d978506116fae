package attach

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// LoadTracker rebuilds a driver's Tracker from live, paged listings. An attachment is attached only
// if its VolumeAttachment is [Attached] and its Node lists it. Every other that either of them
// mentions is uncertain, and may still be listed until the next operation on its node.
//
// unexplained holds the VolumeAttachments whose volume handle is lost: their PersistentVolume is gone,
// they have no [RecordedPublish], and their Node does not list them. They cannot be tracked.
//
// RBAC: list on volumeattachments, persistentvolumes and nodes.
func LoadTracker(ctx context.Context, vas preconditions.Lister[*storagev1.VolumeAttachmentList],
	pvs preconditions.Lister[*corev1.PersistentVolumeList], nodes preconditions.Lister[*corev1.NodeList], driver string,
) (t *Tracker, unexplained []*storagev1.VolumeAttachment, err error) {
	if err := csi.CheckDriverName(driver); err != nil {
		return nil, nil, err
	}
	if vas == nil || pvs == nil || nodes == nil {
		return nil, nil, errors.New("load attachments: a client is nil")
	}
	t = newTracker(driver)
	listed := map[string]Attachment{} // by the name of the VolumeAttachment
	err = object.EachPage(ctx, nodes.List, "", func(page *corev1.NodeList) bool {
		for _, node := range page.Items {
			for _, volume := range node.Status.VolumesAttached {
				if handle, ours := t.handleIn(volume.Name); ours {
					at := Attachment{Handle: handle, Node: node.Name}
					listed[Name(driver, handle, node.Name)] = at
					t.set(at, Uncertain)
				}
			}
		}
		return true
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list Nodes: %w", err)
	}
	sources := map[string]*corev1.CSIPersistentVolumeSource{}
	err = object.EachPage(ctx, pvs.List, "", func(page *corev1.PersistentVolumeList) bool {
		for _, pv := range page.Items {
			sources[pv.Name] = pv.Spec.CSI
		}
		return true
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list PersistentVolumes: %w", err)
	}
	err = object.EachPage(ctx, vas.List, "", func(page *storagev1.VolumeAttachmentList) bool {
		for _, va := range page.Items {
			source := sources[ptr.Deref(va.Spec.Source.PersistentVolumeName, "")]
			if inline := va.Spec.Source.InlineVolumeSpec; inline != nil {
				source = inline.CSI
			}
			if recorded, _ := RecordedPublish(&va); recorded != nil {
				source = recorded
			}
			at, isListed := listed[va.Name]
			switch {
			case va.Spec.Attacher != driver:
			case isListed && StateOf(&va) == Attached:
				t.set(at, Attached)
			case isListed:
			case source != nil && namedFor(&va, source.VolumeHandle):
				t.set(Attachment{Handle: source.VolumeHandle, Node: va.Spec.NodeName}, Uncertain)
			default:
				unexplained = append(unexplained, &va)
			}
		}
		return true
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	return t, unexplained, nil
}
