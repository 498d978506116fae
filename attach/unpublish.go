package attach

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/preconditions"
)

// A publication is all that an unpublish needs. The PersistentVolume may be gone by then.
type publication struct {
	volume *corev1.CSIPersistentVolumeSource
	nodeID string
}

func (a *Attacher) publication(name string) (publication, bool) {
	v, _ := a.published.Load(name)
	p, ok := v.(publication)
	return p, ok
}

func (a *Attacher) detach(ctx context.Context, cached *storagev1.VolumeAttachment) error {
	call, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	va, err := BeginDetach(ctx, a.Attachments, cached)
	if err != nil {
		return a.wrote(nil, err)
	}
	if a.Unpublish != nil {
		p, err := a.owed(va)
		if err == nil {
			err = a.unpublish(call, va.Name, p)
		}
		if err != nil {
			return errors.Join(err, a.wrote(MarkUncertainOnDetachError(ctx, a.Attachments, va, err)))
		}
	}
	return a.wrote(FinishDetach(ctx, a.Attachments, va))
}

// owed returns the publish that va must undo.
func (a *Attacher) owed(va *storagev1.VolumeAttachment) (p publication, err error) {
	nodeID := RecordedNodeID(va)
	spec, _, err := a.volume(va)
	if err != nil {
		if p, ok := a.publication(va.Name); ok && p.nodeID == nodeID {
			return p, nil
		}
	} else if nodeID == "" { // someone has removed the annotation
		nodeID, err = a.nodeID(va)
	}
	if err != nil {
		return p, fmt.Errorf("detach VolumeAttachment %q: %w", va.Name, err)
	}
	return publication{spec.CSI, nodeID}, nil
}

// unpublish calls the driver, unless the deadline has passed since the call was authorised.
func (a *Attacher) unpublish(call context.Context, name string, p publication) error {
	err := drivererr.Expired(call)
	if err == nil {
		err = a.Unpublish(call, p.volume, p.nodeID)
	}
	if err != nil {
		return fmt.Errorf("detach VolumeAttachment %q from %q: %w", name, p.nodeID, err)
	}
	if sent, _ := a.publication(name); sent.nodeID == p.nodeID {
		a.published.Delete(name)
	}
	return nil
}

// undo sees to a publish that may be on no record, and returns the live VolumeAttachment of that
// name, if the driver has one. A successor that wants the volume takes the publish over.
func (a *Attacher) undo(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	call, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	live, err := a.Attachments.Get(ctx, name, metav1.GetOptions{})
	if preconditions.IsGone(err) || err == nil && live.Spec.Attacher != a.Driver {
		live = nil
	} else if err != nil {
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, err)
	}
	p, published := a.publication(name)
	wanted := live != nil && live.DeletionTimestamp == nil
	switch recorded := RecordedNodeID(live); {
	case !published, wanted && recorded == p.nodeID:
		return live, nil
	case wanted && recorded == "":
		// An unpublish could land after the successor's own publish. A record cannot harm it.
		live, err = BeginAttach(ctx, a.Attachments, live, p.nodeID)
		a.writes.Record(live)
		return live, err
	default:
		// A terminating object may owe an unpublish, but another attacher may have sent that one
		// before this publish landed.
		return live, a.unpublish(call, name, p)
	}
}
