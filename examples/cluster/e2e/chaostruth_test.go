package e2e

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// differences returns where the backend's truth is not the API's, or an object is still under way.
func (c *chaos) differences() []string {
	return append(c.attachmentDifferences(), c.claimDifferences()...)
}

// attachmentDifferences compares the Pods with four accounts of which volume is on which machine.
func (c *chaos) attachmentDifferences() (found []string) {
	ctx, all := c.t.Context(), metav1.ListOptions{}
	idOf := map[string]string{}
	for _, m := range c.machines {
		idOf[nodeOf(m.nodeID)] = m.nodeID
	}
	var wanted []string
	accounts := map[string][]string{"the backend": nil, "the VolumeAttachments": nil, "the Nodes": nil, "the claims": nil}
	add := func(account, volume, nodeID string) {
		accounts[account] = append(accounts[account], volume+" on "+nodeID)
	}

	for _, pod := range fixture.Must(c.admin.CoreV1().Pods(fixture.Namespace).List(ctx, all)).Items {
		if pod.DeletionTimestamp == nil { // a crash of the API server can leave a delete half done
			wanted = append(wanted, pod.Name+" on "+idOf[pod.Spec.NodeName])
		}
	}
	for name, volume := range c.array.Volumes() {
		for _, nodeID := range volume.NodeIDs {
			add("the backend", name, nodeID)
		}
	}
	for _, va := range fixture.Must(c.admin.StorageV1().VolumeAttachments().List(ctx, all)).Items {
		if add("the VolumeAttachments", *va.Spec.Source.PersistentVolumeName, attach.RecordedNodeID(&va)); attach.StateOf(&va) != attach.Attached {
			found = append(found, fmt.Sprintf("%s on %s is %v: %v", *va.Spec.Source.PersistentVolumeName, va.Spec.NodeName, attach.StateOf(&va), va.Status.String()))
		}
	}
	for _, node := range fixture.Must(c.admin.CoreV1().Nodes().List(ctx, all)).Items {
		for _, volume := range node.Status.VolumesAttached {
			_, handle, _ := strings.Cut(string(volume.Name), "^")
			add("the Nodes", handle, idOf[node.Name])
		}
		csiNode := fixture.Get(c.admin.StorageV1().CSINodes(), node.Name)
		if !csinode.OwnedBy(csiNode, &node) || len(csiNode.Spec.Drivers) != 1 || csiNode.Spec.Drivers[0].NodeID != idOf[node.Name] {
			found = append(found, "the registration on "+node.Name+" is lost")
		}
	}
	for record, err := range c.claimStore().List(ctx) {
		fixture.Check(err)
		for _, claim := range record.Claims {
			add("the claims", record.Volume, claim.NodeID)
		}
	}

	for account, entries := range accounts {
		for _, entry := range slices.Concat(wanted, entries) {
			if has := slices.Contains(entries, entry); has != slices.Contains(wanted, entry) {
				found = append(found, fmt.Sprintf("%s: %t in %s, but not so by the Pods", entry, has, account))
			}
		}
	}
	return found
}

func (c *chaos) claimDifferences() (found []string) {
	ctx, truth := c.t.Context(), c.array.Volumes()
	pvs := fixture.Must(c.admin.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})).Items
	for i, pvc := range fixture.Must(c.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace).List(ctx, metav1.ListOptions{})).Items {
		want, class := fmt.Sprintf("pv=%v claim=%[1]v", pvc.Spec.Resources.Requests.Storage()), ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
		if class != "" {
			want += " " + class + " " + class
		}
		disk := truth[pvc.Name]
		if got := hazards.Summary(&pvc, &pvs[i]); got != want || len(pvs[i].Annotations) > 0 ||
			max(disk.Size, 1<<30) != pvc.Status.Capacity.Storage().Value() || disk.Parameters["tier"] != class {
			found = append(found, fmt.Sprintf("%s: %s %v over %+v, not %s", pvc.Name, got, pvs[i].Annotations, disk, want))
		}
	}
	return found
}
