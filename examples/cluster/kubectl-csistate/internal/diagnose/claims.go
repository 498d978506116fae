package diagnose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const checkTheLeader = "Check that a replica of %s is the leader, and read its log for a failed detach."

// fenceKind is the holder of a claim that only blocks attaches while an unpublish may be running. It expires by itself.
const fenceKind = "ControllerUnpublishVolume"

// A record is a ConfigMap that has claims.
type record struct {
	claims.Record
	configMap *corev1.ConfigMap
	volume    VolumeID
	err       error
}

func (r *record) ref() snapshot.Ref { return snapshot.RefTo(snapshot.ConfigMap, r.configMap) }

func (x *index) addRecords() {
	for _, ref := range slices.SortedFunc(maps.Keys(x.ConfigMaps), snapshot.Ref.Compare) {
		cm := x.ConfigMaps[ref]
		r := &record{configMap: cm}
		r.Record, r.err = claims.ReadConfigMap(cm)
		r.volume = VolumeID{Driver: cm.Labels[claims.ConfigMapLabel], Handle: r.Volume}
		x.records[r.volume] = append(x.records[r.volume], r)
	}
}

func (d *diagnosis) checkClaims() {
	for volume, records := range d.records {
		// An attach or a detach that was asked for just now explains a change to its claims.
		var requested time.Time
		for _, a := range d.attachmentsOfVolume[volume] {
			requested = latest(requested, snapshot.LastRequest(a))
		}
		for _, r := range records {
			d.checkRecord(r, requested)
		}
	}
}

func (d *diagnosis) checkRecord(r *record, requested time.Time) {
	if r.err != nil {
		d.add(atOnce, Finding{
			ID:        ClaimRecordUnreadable,
			Object:    r.ref(),
			Cause:     fmt.Sprintf("Its volume can be neither attached nor released, because of the error %q.", r.err),
			Component: operator,
			Next: "If a newer release of the driver wrote it, upgrade the driver again. " +
				"Otherwise check the storage system, then correct or delete this ConfigMap.",
		})
	}
	for _, c := range r.Claims {
		if c.Checkpoint == claims.Held {
			d.checkHolder(r, c)
			continue
		}
		if c.Holder.Kind == fenceKind {
			continue
		}
		began := after(snapshot.LastWrite(r.configMap))
		if d.attachmentsOfVolume[r.volume] != nil { // each retry writes the record, so that time is always recent
			began = after(requested)
		}
		d.add(began, Finding{
			ID:     ClaimReleaseStopped,
			Object: r.ref(),
			Cause: fmt.Sprintf("The release of %q from the node ID %q is still at the checkpoint %v.",
				r.Volume, c.NodeID, c.Checkpoint),
			Component: controllerPlugin,
			Next:      fmt.Sprintf(checkTheLeader, r.volume.Driver),
			Driver:    r.volume.Driver,
			Node:      c.Node,
			about:     fmt.Sprint(c.Holder, c.NodeID, c.Release),
			causedBy:  d.attachmentFault(d.attachmentAt[place{r.volume, c.Node}]),
			shared:    idleLedger(r.volume.Driver),
		})
	}
}

// checkHolder leaves out a holder whose state is unknown, which counts as alive.
func (d *diagnosis) checkHolder(r *record, c claims.Claim) {
	began := after(snapshot.LastWrite(r.configMap))
	kind := snapshot.Kind(c.Holder.Kind)
	var gone func(context.Context, claims.Holder) (bool, error)
	known := d.Knows(kind)
	switch kind {
	case snapshot.Pod:
		pod := d.Pods[snapshot.Ref{Kind: kind, Namespace: c.Holder.Namespace, Name: c.Holder.Name}]
		var found only[*corev1.Pod]
		if pod != nil {
			began = after(began.earliest, snapshot.LastWrite(pod))
			found.object = &corev1.Pod{ObjectMeta: pod.ObjectMeta, Status: corev1.PodStatus{Phase: pod.Phase}}
		}
		gone = claims.PodGone(func(string) only[*corev1.Pod] { return found })
		known = d.KnowsIn(kind, c.Holder.Namespace)
	case snapshot.VolumeAttachment:
		va := d.Attachments[c.Holder.Name]
		if va != nil {
			began = after(began.earliest, snapshot.LastRequest(va))
		}
		gone = claims.VolumeAttachmentGone(only[*storagev1.VolumeAttachment]{va})
	default:
		return
	}
	if !known {
		d.skip(ClaimHolderGone, kind)
		return
	}
	if isGone, err := gone(context.Background(), c.Holder); err != nil || !isGone {
		return
	}
	f := Finding{
		ID:        ClaimHolderGone,
		Object:    r.ref(),
		Cause:     fmt.Sprintf("%v is gone, but still holds %q on the node ID %q.", c.Holder, r.Volume, c.NodeID),
		Component: controllerPlugin,
		Next:      fmt.Sprintf(checkTheLeader, r.volume.Driver),
		Driver:    r.volume.Driver,
		Node:      c.Node,
		about:     fmt.Sprint(c.Holder, c.NodeID),
		shared:    idleLedger(r.volume.Driver),
	}
	if d.inUse.Has(place{r.volume, c.Node}) {
		f.Component = kubelet
		f.shared = sharedCause{}
		f.causedBy = d.unmountFault(place{r.volume, c.Node})
		f.Next = fmt.Sprintf("Node %s has the volume in use, so the claim stays until it is unmounted there.", c.Node)
	}
	d.add(began, f)
}

func idleLedger(driver string) sharedCause {
	return sharedCause{
		subject: subject{driverRef(driver), "ledger"},
		cause:   "The driver does not release the claims in its ledger.",
		next:    fmt.Sprintf(checkTheLeader, driver),
	}
}

// only is a client that has one object, or none.
type only[T comparable] struct{ object T }

func (o only[T]) Get(_ context.Context, name string, _ metav1.GetOptions) (T, error) {
	var none T
	if o.object == none {
		return none, apierrors.NewNotFound(corev1.Resource("holders"), name)
	}
	return o.object, nil
}
