package resize

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/preconditions"
)

// The reasons of external-resizer's Events.
const (
	eventExpanding      = "Resizing"
	eventNodeRequired   = "FileSystemResizeRequired"
	eventExpanded       = "VolumeResizeSuccessful"
	eventExpandFailed   = "VolumeResizeFailed"
	eventModifying      = "VolumeModify"
	eventModified       = "VolumeModifySuccessful"
	eventModifyFailed   = "VolumeModifyFailed"
	eventModifyCanceled = "VolumeModifyCanceled"
)

func (r *Resizer) announce(pvc *corev1.PersistentVolumeClaim, reason, message string) {
	if r.Events != nil {
		r.Events.Event(pvc, corev1.EventTypeNormal, reason, message)
	}
}

// warn shows an error to the user, unless it says only that the PVC has changed or gone.
func (r *Resizer) warn(pvc *corev1.PersistentVolumeClaim, reason string, err error) {
	var failure *Failure
	switch {
	case r.Events == nil, err == nil:
	case errors.As(err, &failure):
		r.Events.Event(pvc, corev1.EventTypeWarning, reason, drivererr.Message(failure))
	case preconditions.IsStale(err), preconditions.IsSuperseded(err):
	case preconditions.IsGone(err), preconditions.IsReplaced(err):
	default:
		r.Events.Event(pvc, corev1.EventTypeWarning, reason, drivererr.Message(err))
	}
}
