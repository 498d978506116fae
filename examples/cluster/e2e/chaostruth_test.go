package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// differences returns where the backend's truth is not the API's, or an object is still under way.
func (c *chaos) differences() []string {
	return slices.Concat(c.placementDifferences(), c.unfinished(), c.pvcDifferences())
}

// placementDifferences compares the Pods with each account of which volume is on which machine.
func (c *chaos) placementDifferences() (found []string) {
	wanted := sets.New[placement]()
	pods := fixture.Must(c.admin.CoreV1().Pods(fixture.Namespace).List(c.t.Context(), metav1.ListOptions{}))
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil { // a crash of the API server can leave a delete half done
			wanted.Insert(placement{volume: pod.Name, machine: c.machineFor(pod.Spec.NodeName).id})
		}
	}
	for account, has := range c.accounts() {
		for at := range has.Difference(wanted) {
			found = append(found, fmt.Sprintf("%v is in %s, but no Pod wants it", at, account))
		}
		for at := range wanted.Difference(has) {
			found = append(found, fmt.Sprintf("%v is not in %s, but a Pod wants it", at, account))
		}
	}
	return found
}

func (c *chaos) accounts() map[string]sets.Set[placement] {
	ctx, all := c.t.Context(), metav1.ListOptions{}
	backend := sets.New[placement]()
	for name, volume := range c.array.Volumes() {
		for _, machine := range volume.NodeIDs {
			backend.Insert(placement{volume: name, machine: machine})
		}
	}
	attachments := sets.New[placement]()
	for _, va := range fixture.Must(c.admin.StorageV1().VolumeAttachments().List(ctx, all)).Items {
		attachments.Insert(c.placementOf(&va))
	}
	listed, used := sets.New[placement](), sets.New[placement]()
	for _, node := range fixture.Must(c.admin.CoreV1().Nodes().List(ctx, all)).Items {
		on := func(name corev1.UniqueVolumeName) placement {
			_, handle, _ := strings.Cut(string(name), "^")
			return placement{volume: handle, machine: c.machineFor(node.Name).id}
		}
		for _, volume := range node.Status.VolumesAttached {
			listed.Insert(on(volume.Name))
		}
		for _, name := range node.Status.VolumesInUse {
			if csi.InUse(&node, name) {
				used.Insert(on(name))
			}
		}
	}
	claimed := sets.New[placement]()
	for record, err := range c.claimStore().List(ctx) {
		fixture.Check(err)
		for _, claim := range record.Claims {
			// One that is unheld and not in the backend is in nobody's way, until an attach fails and reports it.
			if at := (placement{volume: record.Volume, machine: claim.NodeID}); !isUnheld(claim) || backend.Has(at) {
				claimed.Insert(at)
			}
		}
	}
	return map[string]sets.Set[placement]{
		"the backend":           backend,
		"the VolumeAttachments": attachments,
		"volumesAttached":       listed,
		"volumesInUse":          used,
		"the ledger":            claimed,
	}
}

func (c *chaos) placementOf(va *storagev1.VolumeAttachment) placement {
	return placement{volume: volumeOf(va), machine: c.machineFor(va.Spec.NodeName).id}
}

// unfinished returns the VolumeAttachments that are not attached, and the CSINodes that are wrong.
func (c *chaos) unfinished() (found []string) {
	ctx, all := c.t.Context(), metav1.ListOptions{}
	for _, va := range fixture.Must(c.admin.StorageV1().VolumeAttachments().List(ctx, all)).Items {
		if state := attach.StateOf(&va); state != attach.Attached {
			at := c.placementOf(&va)
			found = append(found, fmt.Sprintf("%v is %v: %v, %v; claims: %+v",
				at, state, va.Annotations, &va.Status, c.claimsOn(at.volume)))
		}
	}
	for _, node := range fixture.Must(c.admin.CoreV1().Nodes().List(ctx, all)).Items {
		csiNode := fixture.Get(c.admin.StorageV1().CSINodes(), node.Name)
		registered := csinode.OwnedBy(csiNode, &node) && len(csiNode.Spec.Drivers) == 1
		if !registered || csiNode.Spec.Drivers[0].NodeID != c.machineFor(node.Name).presentID() {
			found = append(found, "the registration on "+node.Name+" is lost")
		}
	}
	return found
}

// pvcDifferences compares the size and class that each PVC asks for with its status, its PV and its disk.
func (c *chaos) pvcDifferences() (found []string) {
	ctx, all := c.t.Context(), metav1.ListOptions{}
	pvs := fixture.Must(c.admin.CoreV1().PersistentVolumes().List(ctx, all)).Items
	pvcs := fixture.Must(c.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace).List(ctx, all)).Items
	if len(pvs) != len(pvcs) {
		return []string{"a PV is missing"}
	}
	for i, pvc := range pvcs {
		pv, disk := &pvs[i], c.array.Volume(pvc.Name)
		class := ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
		want := hazards.Sized(pvc.Spec.Resources.Requests.Storage().String()).WithClass(class)
		got := hazards.ResizeStateOf(&pvc, pv)
		onDisk := max(disk.Size, 1<<30) == pvc.Status.Capacity.Storage().Value() && disk.Parameters["tier"] == class
		if !reflect.DeepEqual(got, want) || len(pv.Annotations) > 0 || !onDisk {
			found = append(found, fmt.Sprintf("%s: %+v %v over %+v, not %+v",
				pvc.Name, got, pv.Annotations, disk, want))
		}
	}
	return found
}
