package attach

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csistate/csistate/internal/csi"
)

// Name returns the name that Kubernetes gives the VolumeAttachment of a volume on a node.
// Every re-attach uses the same name, so only the UID tells one attachment from the next.
func Name(driver, handle, node string) string { return csi.AttachmentName(driver, handle, node) }

// Finalizer returns the finalizer that a driver's attacher puts on VolumeAttachments and
// PersistentVolumes. It is the one that external-attacher uses.
func Finalizer(driver string) string { return csi.AttacherFinalizer(driver) }

// checkDriver refuses only a name whose finalizer the API server would refuse. An attacher sends the name
// nowhere else, and external-attacher's own tests use "csi/test".
func checkDriver(driver string) error {
	if problems := validation.IsQualifiedName(Finalizer(driver)); len(problems) > 0 {
		return fmt.Errorf("the driver name %q gives no valid finalizer: %s", driver, strings.Join(problems, "; "))
	}
	return nil
}

// A State is what is known of a volume on a node.
type State int

const (
	// Uncertain means that the volume may or may not be attached. It must not be used, and it
	// must be detached before it goes elsewhere.
	Uncertain State = iota
	// NotStarted means that no attacher has called the driver yet.
	NotStarted
	// Attached means that a publish succeeded and no unpublish has been tried since.
	Attached
	// Detached means that the VolumeAttachment is being deleted and no longer has the attacher's finalizer.
	Detached
)

func (s State) String() string {
	switch s {
	case NotStarted:
		return "not started"
	case Attached:
		return "attached"
	case Detached:
		return "detached"
	default:
		return "uncertain"
	}
}

// StateOf returns what va says of its volume. Nil is Uncertain: an object that is missing from a
// cache is no proof of a detach.
func StateOf(va *storagev1.VolumeAttachment) State {
	switch {
	case va == nil:
		return Uncertain
	case va.DeletionTimestamp != nil && hasFinalizer(va):
		return Uncertain
	case va.DeletionTimestamp != nil:
		return Detached
	case va.Status.Attached && va.Status.DetachError == nil:
		return Attached
	case va.Status.Attached, hasFinalizer(va):
		return Uncertain
	default:
		return NotStarted
	}
}

// wanted reports whether va exists and is not being deleted.
func wanted(va *storagev1.VolumeAttachment) bool { return va != nil && va.DeletionTimestamp == nil }

// hasFinalizer reports whether va has its attacher's finalizer, which stays until an unpublish succeeds.
func hasFinalizer(va *storagev1.VolumeAttachment) bool {
	return len(va.Finalizers) > 0 && slices.Contains(va.Finalizers, Finalizer(va.Spec.Attacher))
}

// multiNode reports whether a volume with these access modes may be attached to several nodes at once.
func multiNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

// RecordedNodeID returns the node ID that va's detach must unpublish from: its annotation
// csi.alpha.kubernetes.io/node-id. It is "" if va lacks that or the attacher's finalizer.
func RecordedNodeID(va *storagev1.VolumeAttachment) string {
	if va == nil || !hasFinalizer(va) {
		return ""
	}
	return va.Annotations[csi.NodeIDAnnotation]
}
