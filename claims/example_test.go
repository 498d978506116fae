package claims_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func ExampleReapOnStart() {
	ctx := context.Background()
	api := fakeapi.New()
	_ = api.Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	client := api.Client()
	store, _ := claims.NewConfigMapStore(client.CoreV1().ConfigMaps("csi"), "disk.example.com")

	// A Pod took a disk, and was deleted while there was no leader.
	pod := claims.Holder{Kind: "Pod", Namespace: "shop", Name: "db-0", UID: "5f2c"}
	_ = claims.Acquire(ctx, store, "disk-1", claims.Claim{Holder: pod, Node: "node-1", NodeID: "i-1"})

	report, err := claims.ReapOnStart(ctx, claims.Config{
		Store: store,
		Gone:  claims.PodGone(client.CoreV1().Pods),
		InUse: claims.VolumeInUse(client.CoreV1().Nodes(), "disk.example.com"),
		ControllerUnpublish: func(_ context.Context, volume string, claim claims.Claim) error {
			fmt.Println("detach", volume, "from", claim.NodeID)
			return nil
		},
	})
	fmt.Println(report.Released, err)
	// Output:
	// detach disk-1 from i-1
	// [volume "disk-1": Pod "shop/db-0" (5f2c): released: its holder is gone] <nil>
}

func ExampleRelease() {
	ctx := context.Background()
	store, _ := claims.NewConfigMapStore(fakeapi.New().Client().CoreV1().ConfigMaps("csi"), "disk.example.com")
	job := claims.Holder{Kind: "Job", Name: "backup"}
	_ = claims.Acquire(ctx, store, "disk-1", claims.Claim{Holder: job, NodeID: "i-1"})

	// The Secret is read before the checkpoint, so that no request delays the call that it authorizes.
	prepare := func(_ context.Context, volume string, claim claims.Claim) (func(context.Context) error, error) {
		fmt.Println("read the Secret of", volume)
		return func(context.Context) error {
			fmt.Println("detach", volume, "from", claim.NodeID)
			return nil
		}, nil
	}
	cfg := claims.Config{
		Store:                      store,
		PrepareControllerUnpublish: prepare,
		Observe: func(o claims.Outcome) {
			if o.Verdict == claims.Absent {
				fmt.Println("nothing to release")
			}
		},
	}
	fmt.Println(claims.Release(ctx, cfg, "disk-1", job))
	fmt.Println(claims.Release(ctx, cfg, "disk-1", job)) // a retry
	// Output:
	// read the Secret of disk-1
	// detach disk-1 from i-1
	// <nil>
	// nothing to release
	// <nil>
}

func ExampleLedger() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := fakeapi.New().Client()
	detach := func(_ context.Context, nodeID string) error {
		fmt.Println("detach from", nodeID)
		return nil
	}
	cluster := claims.Cluster{Client: client, Driver: "disk.example.com", Namespace: "csi", SingleReplica: true}
	ledger, _ := cluster.NewLedger(ctx, claims.Config{
		ControllerUnpublish: func(ctx context.Context, _ string, c claims.Claim) error { return detach(ctx, c.NodeID) },
	}, claims.Schedule{})
	go ledger.Run(ctx)

	controllerPublishVolume := func(nodeID string) error {
		const singleNodeWriter = 1 // from the request
		publication := claims.Publication{Volume: "disk-1", NodeID: nodeID, AccessMode: singleNodeWriter}
		return ledger.Publish(ctx, publication, func(context.Context) error {
			fmt.Println("attach to", nodeID)
			return nil
		})
	}
	_ = controllerPublishVolume("i-1")
	err := controllerPublishVolume("i-2")
	fmt.Println(claims.Code(err), errors.Is(err, claims.ErrPublishedElsewhere))
	_ = ledger.Unpublish(ctx, "disk-1", "i-1", detach)
	_ = controllerPublishVolume("i-2")
	// Output:
	// attach to i-1
	// 9 true
	// detach from i-1
	// attach to i-2
}
