package claims

import (
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
)

// A Cluster is the Kubernetes cluster that a driver serves. Its VolumeAttachments say what is wanted, and the
// ledger says what may be attached.
type Cluster struct {
	Client kubernetes.Interface
	// Driver is the driver's name.
	Driver string
	// Namespace is where the ledger keeps its ConfigMaps.
	Namespace string
	// SingleReplica stands in for Config.Term if no other replica can be running.
	SingleReplica bool
	// Machine, if set, returns what all the node IDs of one machine have in common. Without it, two IDs of one
	// node name are of one machine unless the Node had another status.nodeInfo.systemUUID for each.
	Machine func(nodeID string) string
}

// NewLedger returns a [Ledger] that checks its claims against the cluster's VolumeAttachments:
//
//  1. A publication is held by its VolumeAttachment. If it has none, only its unpublish releases it.
//  2. A claim whose VolumeAttachment is gone is released by a publish that it is in the way of, or else by the
//     leader's sweep. It stays while another VolumeAttachment wants the volume on its machine, and while
//     [VolumeInUse] is true, unless another machine has taken the Node's name.
//  3. A VolumeAttachment that has no claim keeps a single-node volume from other nodes.
//  4. Two node IDs of one machine are one claim.
//
// cfg needs a ControllerUnpublish and, under leader election, a Term. The rest is optional: Store is made
// in the Namespace, Gone is asked only about holders of other kinds, and InUse only after the ledger's own check.
// Call [Ledger.Run] on every replica.
//
// RBAC: get, list and watch on volumeattachments, csinodes and nodes, and that of [NewConfigMapStore] in the
// namespace. NewLedger fails if any is missing, and names each.
func (c Cluster) NewLedger(ctx context.Context, cfg Config, schedule Schedule) (*Ledger, error) {
	l, err := c.newLedger(cfg, schedule)
	if err == nil {
		err = c.checkRights(ctx, cfg.Store == nil)
	}
	if err != nil {
		return nil, fmt.Errorf("make the ledger of %q: %w", c.Driver, err)
	}
	return l, nil
}

func (c Cluster) newLedger(cfg Config, schedule Schedule) (l *Ledger, err error) {
	switch {
	case c.Client == nil:
		err = errors.New("the Cluster has no Client")
	case (cfg.Term != nil) == c.SingleReplica:
		err = errors.New("it needs either Config.Term, under leader election, or Cluster.SingleReplica")
	case cfg.Store != nil:
		err = csi.CheckDriverName(c.Driver)
	case c.Namespace == "":
		err = errors.New("the Cluster has no Namespace")
	default:
		cfg.Store, err = NewConfigMapStore(c.Client.CoreV1().ConfigMaps(c.Namespace), c.Driver)
	}
	if err != nil {
		return nil, err
	}
	watched := &cluster{Cluster: c, given: cfg}
	cfg.Gone = watched.gone
	cfg.InUse = watched.inUse
	l, err = NewLedger(cfg, schedule)
	if err != nil {
		return nil, err
	}
	l.releaser.ControllerUnpublish = nil
	l.releaser.PrepareControllerUnpublish = watched.prepareUnpublish
	l.cluster = watched
	l.watcher.cluster = watched
	return l, nil
}

func (c Cluster) checkRights(ctx context.Context, withConfigMaps bool) error {
	var needed []authorizationv1.ResourceAttributes
	need := func(resource authorizationv1.ResourceAttributes, verbs ...string) {
		for _, resource.Verb = range append(verbs, "get", "list", "watch") {
			needed = append(needed, resource)
		}
	}
	need(authorizationv1.ResourceAttributes{Group: storagev1.GroupName, Resource: "volumeattachments"})
	need(authorizationv1.ResourceAttributes{Group: storagev1.GroupName, Resource: "csinodes"})
	need(authorizationv1.ResourceAttributes{Group: corev1.GroupName, Resource: "nodes"})
	if withConfigMaps {
		configMaps := authorizationv1.ResourceAttributes{Resource: "configmaps", Namespace: c.Namespace}
		need(configMaps, "create", "patch", "delete")
	}
	var missing []string
	for _, right := range needed {
		name := right.Verb + " " + right.Resource
		if right.Namespace != "" {
			name += " in " + right.Namespace
		}
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &right
		review, err := c.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("check the right to %s: %w", name, err)
		}
		if !review.Status.Allowed {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the account lacks these rights: %s", strings.Join(missing, ", "))
	}
	return nil
}

// readMachine returns a claim's Node, or nil, and whether another machine has taken its name.
func (c Cluster) readMachine(ctx context.Context, claim Claim) (_ *corev1.Node, replaced bool, _ error) {
	node, err := readNode(ctx, c.Client.CoreV1().Nodes(), c.Driver, claim)
	if err != nil {
		return nil, false, err
	}
	csiNode, _, err := read(ctx, c.Client.StorageV1().CSINodes(), claim.Node)
	if err != nil {
		return nil, false, fmt.Errorf("read CSINode %q: %w", claim.Node, err)
	}
	present := Claim{Node: claim.Node, NodeID: csi.RegisteredID(csiNode, c.Driver)}.on(node)
	return node, present.NodeID != "" && !c.sameMachine(&claim, &present), nil
}

// readAttachment returns a volume's VolumeAttachment on a node, or nil.
func (c Cluster) readAttachment(ctx context.Context, volume, node string) (*storagev1.VolumeAttachment, error) {
	name := csi.AttachmentName(c.Driver, volume, node)
	va, _, err := read(ctx, c.Client.StorageV1().VolumeAttachments(), name)
	if err != nil {
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, object.Unrelated(err))
	}
	return va, nil
}

// sameMachine reports whether two claims may be on one machine.
func (c Cluster) sameMachine(a, b *Claim) bool {
	switch {
	case a.NodeID == b.NodeID:
		return true
	case a.NodeID == allNodes:
		return false
	case c.Machine != nil:
		return c.Machine(a.NodeID) == c.Machine(b.NodeID)
	}
	one, other := a.Attributes[systemUUIDKey], b.Attributes[systemUUIDKey]
	return a.Node != "" && a.Node == b.Node && (one == other || one == "" || other == "")
}

// on returns c with what identifies the machine of a Node, which may be nil.
func (c Claim) on(node *corev1.Node) Claim {
	if node == nil || node.Status.NodeInfo.SystemUUID == "" {
		return c
	}
	return c.with(systemUUIDKey, node.Status.NodeInfo.SystemUUID)
}
