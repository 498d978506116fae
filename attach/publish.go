package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

func (a *Attacher) attach(ctx context.Context, va *storagev1.VolumeAttachment) error {
	if a.Publish == nil {
		return a.wrote(FinishAttach(ctx, a.Attachments, va, nil))
	}
	spec, nodeID, err := a.prepare(ctx, va)
	if err != nil {
		return errors.Join(fmt.Errorf("attach %s: %w", object.Describe(va), err), a.wrote(FailAttach(ctx, a.Attachments, va, err)))
	}
	if recorded := RecordedNodeID(va); recorded != "" && recorded != nodeID {
		if va, err = a.move(ctx, va, spec.CSI, nodeID); err != nil {
			return err
		}
	}

	call, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	if va, err = BeginAttach(ctx, a.Attachments, va, nodeID); err != nil {
		return err
	}
	a.writes.Record(va)
	var metadata map[string]string
	if err = drivererr.Expired(call); err == nil {
		a.published.Store(va.Name, publication{spec.CSI, nodeID})
		metadata, err = a.Publish(call, spec, nodeID)
	}
	return a.recordPublish(ctx, va, metadata, err)
}

// prepare finds what the publish needs, and protects the PersistentVolume.
func (a *Attacher) prepare(ctx context.Context, va *storagev1.VolumeAttachment) (*corev1.PersistentVolumeSpec, string, error) {
	spec, pv, err := a.volume(va)
	if err != nil {
		return nil, "", err
	}
	nodeID, err := a.nodeID(va)
	if err == nil && pv != nil {
		_, err = ProtectPV(ctx, a.Volumes, pv, a.Driver)
	}
	return spec, nodeID, err
}

func (a *Attacher) recordPublish(ctx context.Context, begun *storagev1.VolumeAttachment, metadata map[string]string, failure error) error {
	var written *storagev1.VolumeAttachment
	var err error
	if failure == nil {
		if written, err = FinishAttach(ctx, a.Attachments, begun, metadata); errors.Is(err, ErrMetadataTooLarge) {
			failure = err
		}
	}
	if failure != nil {
		written, err = FailAttach(ctx, a.Attachments, begun, failure)
		failure = fmt.Errorf("attach %s: %w", object.Describe(begun), failure)
	}
	a.writes.Record(written)
	if !movedOn(err) {
		return errors.Join(failure, err)
	}
	// A publish that failed may have taken effect too.
	live, undoErr := a.undo(ctx, begun.Name)
	if undoErr != nil || live == nil || StateOf(live) == Attached || live.DeletionTimestamp != nil {
		return undoErr
	}
	return cmp.Or(failure, err) // an attach is still to do
}

// move unpublishes from the node ID that va records, and then records a new one.
func (a *Attacher) move(ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, to string) (*storagev1.VolumeAttachment, error) {
	from := RecordedNodeID(va)
	call, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	va, err := a.doubt(ctx, va, fmt.Sprintf("the node ID has changed from %q to %q", from, to))
	if err != nil {
		return nil, err
	}
	if err := a.unpublish(call, va.Name, publication{volume, from}); err != nil {
		return nil, errors.Join(err, a.wrote(MarkUncertainOnDetachError(ctx, a.Attachments, va, err)))
	}
	va, err = recordNodeID(ctx, a.Attachments, va, to)
	a.writes.Record(va)
	return va, err
}

// doubt makes va uncertain, in a write that is tried once. The message differs each time, so the
// write always supersedes a publish that another attacher has under way.
func (a *Attacher) doubt(ctx context.Context, va *storagev1.VolumeAttachment, why string) (*storagev1.VolumeAttachment, error) {
	updated := va.DeepCopy()
	updated.Status.DetachError = volumeError(fmt.Errorf("%s (at resourceVersion %s)", why, va.ResourceVersion))
	va, err := preconditions.PatchStatus(ctx, a.Attachments, va, updated)
	a.writes.Record(va)
	return va, err
}
