package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// ControllerClient is the part of a VolumeAttachment client that needs the RBAC verbs create, get,
// list, watch and delete.
type ControllerClient interface {
	CreateClient
	preconditions.ListWatcher[*storagev1.VolumeAttachmentList]
	preconditions.Deleter
}

// Attach creates the VolumeAttachment of pv on a node, waits until it is attached, and only then
// reports it on the Node. If an earlier one is still terminating, it waits for that to go first.
// It replaces one that was made for another PersistentVolume and never begun. For a volume that the
// Tracker has as attached, it reads the VolumeAttachment: if that was deleted or is no longer attached,
// the volume comes out of the Node's status.volumesAttached and is attached afresh.
//
// Give ctx a deadline. After an error the volume may be attached: call Attach again, or [Tracker.Detach].
//
// Only a ReadWriteMany or ReadOnlyMany pv goes to a second node.
//
// RBAC: create, get, list, watch and delete on volumeattachments; get on nodes; patch on nodes/status.
func (t *Tracker) Attach(ctx context.Context, vas ControllerClient, nodes NodeClient, pv *corev1.PersistentVolume, node string) error {
	if err := checkTarget(pv, node); err != nil {
		return err
	}
	if vas == nil || nodes == nil {
		return errors.New("a client is nil")
	}
	if pv.Spec.CSI.Driver != t.driver {
		return fmt.Errorf("PersistentVolume %q belongs to the driver %q, not %q", pv.Name, pv.Spec.CSI.Driver, t.driver)
	}
	at := Attachment{Handle: pv.Spec.CSI.VolumeHandle, Node: node}
	if err := t.lock(at); err != nil {
		return err
	}
	defer t.unlock(at)
	if err := t.verify(ctx, vas, nodes, at); err != nil {
		return err
	}
	if t.State(at) != Attached {
		if err := t.reserve(at, multiNode(pv.Spec.AccessModes)); err != nil {
			return err
		}
		if err := attachAfresh(ctx, vas, pv, node); err != nil {
			return err
		}
		t.set(at, Attached)
	}
	_, err := t.report(ctx, nodes, node)
	return err
}

// verify takes a volume off its Node's list, unless both the Tracker and the VolumeAttachment have it as attached.
func (t *Tracker) verify(ctx context.Context, vas ControllerClient, nodes NodeClient, at Attachment) error {
	switch t.State(at) {
	case Detached:
		return nil
	case Attached:
		va, err := liveAttachment(ctx, vas, Name(t.driver, at.Handle, at.Node))
		if err != nil || StateOf(va) == Attached {
			return err
		}
		t.set(at, Uncertain)
	}
	_, err := t.report(ctx, nodes, at.Node)
	return err
}

// attachAfresh creates the VolumeAttachment, once any that is in the way has gone, and waits until it is attached.
func attachAfresh(ctx context.Context, vas ControllerClient, pv *corev1.PersistentVolume, node string) error {
	va, err := Create(ctx, vas, pv, node)
	inTheWay := preconditions.IsSuperseded(err)
	if errors.Is(err, ErrOtherSource) {
		err = DeleteVAWithRV(ctx, vas, va)
		inTheWay = err == nil
	}
	if inTheWay {
		if err := waitGone(ctx, vas, va); err != nil {
			return err
		}
		va, err = Create(ctx, vas, pv, node)
	}
	if err != nil {
		return err
	}
	return waitAttached(ctx, vas, va)
}

// Detach takes a volume out of its Node's status.volumesAttached, checks that the live Node does not have
// it in status.volumesInUse ([ErrInUse]), deletes the VolumeAttachment, and waits until that is gone. A
// Node that is gone, or has the out-of-service taint, is no obstacle. Give ctx a deadline. Any error
// leaves the attachment uncertain.
//
// RBAC: get, delete, list and watch on volumeattachments; get on nodes; patch on nodes/status.
func (t *Tracker) Detach(ctx context.Context, vas ControllerClient, nodes NodeClient, at Attachment) error {
	if vas == nil || nodes == nil {
		return errors.New("a client is nil")
	}
	if at.Handle == "" {
		return errors.New("the volume handle is empty")
	}
	if t.State(at) == Detached { // one that came from a VolumeAttachment is taken as it is
		if err := cmp.Or(csi.CheckNodeName(at.Node), csi.CheckText("the volume handle", at.Handle)); err != nil {
			return err
		}
	}
	if err := t.lock(at); err != nil {
		return err
	}
	defer t.unlock(at)
	t.set(at, Uncertain)
	// The kubelet puts a volume in volumesInUse before it looks for it in volumesAttached. So once it is
	// out of volumesAttached, a Node that does not show it in use will not mount it.
	node, err := t.report(ctx, nodes, at.Node)
	if err != nil && !preconditions.IsGone(err) {
		return err
	}
	if csi.InUse(node, t.uniqueName(at.Handle)) {
		return fmt.Errorf("detach %q from %q: %w: the node has it mounted", at.Handle, at.Node, ErrInUse)
	}
	if err := deleteAndWait(ctx, vas, Name(t.driver, at.Handle, at.Node)); err != nil {
		return err
	}
	t.set(at, Detached)
	return nil
}

// deleteAndWait deletes the VolumeAttachment called name, if there is one, and waits until it is gone.
func deleteAndWait(ctx context.Context, vas ControllerClient, name string) error {
	va, err := liveAttachment(ctx, vas, name)
	if va == nil {
		return err
	}
	if va.DeletionTimestamp == nil {
		if err := DeleteVAWithRV(ctx, vas, va); err != nil {
			return err
		}
	}
	return waitGone(ctx, vas, va)
}

// liveAttachment returns the VolumeAttachment called name, or nil.
func liveAttachment(ctx context.Context, vas preconditions.Getter[*storagev1.VolumeAttachment], name string) (*storagev1.VolumeAttachment, error) {
	va, err := object.Get(ctx, vas.Get, name)
	switch {
	case preconditions.IsGone(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, err)
	}
	return va, nil
}
