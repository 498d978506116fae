package main

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// newLedger returns the driver's ledger. If a VolumeAttachment vanishes while the attacher is down, its
// claim still gets the volume unpublished, once the node has unmounted it.
func (p *plugin) newLedger(o *sidecar.Options) (*claims.Ledger, error) {
	store, err := claims.NewConfigMapStore(p.client.CoreV1().ConfigMaps(*claimsNamespace), driverName)
	if err != nil {
		return nil, err
	}
	return claims.NewLedger(claims.Config{
		Store:   store,
		Timeout: o.Timeout,
		Term:    o.Term,
		Gone:    claims.VolumeAttachmentGone(p.client.StorageV1().VolumeAttachments()),
		InUse:   claims.VolumeInUse(p.client.CoreV1().Nodes(), driverName),
		ControllerUnpublish: func(ctx context.Context, volume string, c claims.Claim) error {
			return p.send(ctx, backend.Call{Op: backend.Unpublish, Volume: volume, NodeID: c.NodeID})
		},
		Observe: func(outcome claims.Outcome) { klog.V(2).Info(outcome) },
	}, claims.Schedule{RetryStart: o.RetryStart, RetryMax: o.RetryMax, Sweep: o.Resync})
}
