package explore_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// reconcile creates a disk for a ConfigMap that has none. It has a bug.
func reconcile(ctx context.Context, client kubernetes.Interface, createDisk func() error) error {
	configMaps := client.CoreV1().ConfigMaps("default")
	cm, err := configMaps.Get(ctx, "db", metav1.GetOptions{ResourceVersion: "0"}) // as from a cache
	if err != nil || cm.Data["disk"] != "" {
		return err
	}
	if err := explore.Step(ctx, "create a disk", createDisk); err != nil {
		return err
	}
	cm.Data = map[string]string{"disk": "ready"}
	_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
	return err
}

func Example() {
	ctx := context.Background()
	_, err := explore.Run(ctx, explore.Scenario{Faults: 1, Setup: func(api *fakeapi.Server) (explore.World, error) {
		disks := 0
		controller := func(ctx context.Context, client kubernetes.Interface) error {
			return reconcile(ctx, client, func() error { disks++; return nil })
		}
		oneDisk := func() error {
			if disks > 1 {
				return errors.New("a disk was leaked")
			}
			return nil
		}
		db := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "db"}}
		_, err := api.Client().CoreV1().ConfigMaps("default").Create(ctx, db, metav1.CreateOptions{})
		return explore.World{
			Actors:     []explore.Actor{{Name: "controller", Run: controller}},
			Invariants: []func() error{oneDisk},
			State:      func() string { return fmt.Sprint(disks) },
		}, err
	}})
	fmt.Println(err)
	// Output:
	// invariant violated: a disk was leaked
	//   1. controller: get configmaps db -> ok
	//   2. controller: create a disk -> ok, but the reply is lost
	//   3. controller (rerun): get configmaps db -> ok
	//   4. controller (rerun): create a disk -> ok
	// replay token: s.0.0l
}
