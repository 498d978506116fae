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

// setup has a controller create a disk for a ConfigMap that has none. The controller has a bug.
func setup(api *fakeapi.Server) (explore.World, error) {
	disks := 0
	reconcile := func(ctx context.Context, client kubernetes.Interface) error {
		configMaps := client.CoreV1().ConfigMaps("default")
		cm, err := configMaps.Get(ctx, "db", metav1.GetOptions{})
		if err != nil || cm.Data["disk"] != "" {
			return err
		}
		createDisk := func() error {
			disks++
			return nil
		}
		if err := explore.Step(ctx, "create a disk", createDisk); err != nil {
			return err
		}
		cm.Data = map[string]string{"disk": "ready"}
		_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		return err
	}
	oneDisk := func() error {
		if disks > 1 {
			return errors.New("a disk was leaked")
		}
		return nil
	}
	return explore.World{
		Actors:     []explore.Actor{{Name: "controller", Run: reconcile}},
		Invariants: []func() error{oneDisk},
		State:      func() string { return fmt.Sprint(disks) },
	}, api.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"}})
}

// In a test, call explore.Check(t, …) in place of Run.
func Example() {
	_, err := explore.Run(context.Background(), explore.Scenario{Setup: setup, Faults: 1})
	fmt.Println(err)
	// Output:
	// invariant violated: a disk was leaked
	//   1. controller: get configmaps db -> ok
	//   2. controller: create a disk -> ok, but the reply is lost
	//   3. controller (rerun): get configmaps db -> ok
	//   4. controller (rerun): create a disk -> ok
	// replay token: s.0.0l
}
