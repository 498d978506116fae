package claims_test

import (
	"context"
	"fmt"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func ExampleReapOnStart() {
	ctx, client := context.Background(), fakeapi.New().Client()
	store, _ := claims.NewConfigMapStore(client.CoreV1().ConfigMaps("csi"), "disk.example.com")

	// A Pod took a disk, and was deleted while there was no leader.
	pod := claims.Holder{Kind: "Pod", Namespace: "shop", Name: "db-0", UID: "5f2c"}
	_ = claims.Acquire(ctx, store, "disk-1", claims.Claim{Holder: pod, NodeID: "i-1"})

	report, err := claims.ReapOnStart(ctx, claims.Config{
		Store: store,
		Gone:  claims.PodGone(client.CoreV1().Pods),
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
