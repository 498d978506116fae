package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/keymutex"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// A ledger records a claim for the VolumeAttachment before each publish. If that object vanishes
// while the attacher is down, the claim is what still gets the volume unpublished.
type ledger struct {
	claims.Config
	client  kubernetes.Interface
	do      doFunc
	volumes keymutex.KeyMutex // keeps an unpublish out of the time between an acquire and its publish
}

func newLedger(o *sidecar.Options, namespace string, do doFunc) (*ledger, error) {
	client, err := o.Client()
	if err != nil {
		return nil, err
	}
	store, err := claims.NewConfigMapStore(client.CoreV1().ConfigMaps(namespace), driverName)
	l := &ledger{client: client, do: do, volumes: keymutex.NewHashed(1024)}
	l.Config = claims.Config{
		Store:               store,
		Gone:                claims.VolumeAttachmentGone(client.StorageV1().VolumeAttachments()),
		NodeUnpublish:       l.releaseStep(backend.NodeUnpublish),
		ControllerUnpublish: l.releaseStep(backend.Unpublish),
		Timeout:             o.Timeout,
		Term:                o.Term,
		Observe:             func(outcome claims.Outcome) { klog.V(2).Info(outcome) },
	}
	return l, err
}

func holder(va *storagev1.VolumeAttachment) claims.Holder {
	return claims.Holder{Kind: "VolumeAttachment", Name: va.Name, UID: va.UID}
}

// reap releases the claims of VolumeAttachments that are gone, while this process is the leader.
func (l *ledger) reap(ctx context.Context, o *sidecar.Options) error {
	watcher, err := claims.NewWatcher(l.Config, claims.Schedule{RetryStart: o.RetryStart, RetryMax: o.RetryMax})
	if err != nil {
		return err
	}
	informers := o.Informers(l.client)
	err = sidecar.OnChange(informers.Storage().V1().VolumeAttachments().Informer(), func(old, va *storagev1.VolumeAttachment) {
		if old != nil && (va == nil || va.UID != old.UID) {
			watcher.Notify(holder(old))
		}
	})
	if err != nil {
		return err
	}
	informers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())
	return o.Lead(ctx, "claims-"+driverName, watcher.Run)
}

func (l *ledger) lock(volume string) (unlock func()) {
	l.volumes.LockKey(volume)
	return func() { _ = l.volumes.UnlockKey(volume) } // it never fails
}

func (l *ledger) publish(ctx context.Context, call backend.Call, mode csi.VolumeCapability_AccessMode_Mode) error {
	node, _, _ := strings.Cut(call.NodeID, "/")
	va, err := l.client.StorageV1().VolumeAttachments().Get(ctx, attach.Name(driverName, call.Volume, node), metav1.GetOptions{})
	if err != nil {
		return asStatus(err)
	}
	claim := claims.Claim{Holder: holder(va), Node: node, NodeID: call.NodeID, Mode: claims.SingleNode}
	switch mode {
	case csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		claim.Mode = claims.ManyReaders
	case csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		claim.Mode = claims.ManyWriters
	default:
	}
	defer l.lock(call.Volume)()
	if err = claims.Acquire(ctx, l.Store, call.Volume, claim); err == nil {
		_, err = l.do(ctx, call)
	}
	return asStatus(err)
}

func (l *ledger) unpublish(ctx context.Context, volume, nodeID string) error {
	record, err := l.Store.Get(ctx, volume)
	if err != nil {
		return asStatus(err)
	}
	onNode := slices.DeleteFunc(record.Claims, func(c claims.Claim) bool { return c.NodeID != nodeID })
	for _, claim := range onNode {
		err = errors.Join(err, claims.Release(ctx, l.Config, volume, claim.Holder))
	}
	if len(onNode) == 0 { // it may have been published before there was a ledger
		err = l.ControllerUnpublish(ctx, volume, claims.Claim{NodeID: nodeID})
	}
	return asStatus(err)
}

// releaseStep returns a step of a release. The watcher and a CSI call may be making the same one,
// so the slower checks under the lock that the node has not been given to a new claim since.
func (l *ledger) releaseStep(op string) func(context.Context, string, claims.Claim) error {
	return func(ctx context.Context, volume string, claim claims.Claim) error {
		defer l.lock(volume)()
		record, err := l.Store.Get(ctx, volume)
		if err == nil && !slices.ContainsFunc(record.Claims, func(c claims.Claim) bool { return c.NodeID == claim.NodeID && c.Checkpoint == claims.Held }) {
			_, err = l.do(ctx, backend.Call{Op: op, Volume: volume, NodeID: claim.NodeID})
		}
		return err
	}
}

func asStatus(err error) error {
	if errors.Is(err, claims.ErrRefused) {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	if s, ok := status.FromError(err); ok {
		return s.Err()
	}
	return status.Error(codes.Unavailable, err.Error())
}
