package hazards

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

// A ResizeRig is a bound 1Gi PVC and a backend.
type ResizeRig struct {
	Cluster
	T       *testing.T
	Name    string
	PVCs    typedcorev1.PersistentVolumeClaimInterface
	PVs     typedcorev1.PersistentVolumeInterface
	Resizer resize.Resizer

	// Calls is what the driver was asked. It responds with Err, or with NodeStep and Reports.
	Calls    []string
	Err      error
	NodeStep bool   // node_expansion_required
	Reports  string // capacity_bytes; empty for the size that was requested
	// DuringCall runs once, before the next response.
	DuringCall func()
}

// NewResizeRig creates the objects.
func NewResizeRig(t *testing.T, c Cluster) *ResizeRig {
	r := &ResizeRig{
		Cluster: c,
		T:       t,
		Name:    nameFor(t),
		PVCs:    c.Admin.CoreV1().PersistentVolumeClaims(fixture.Namespace),
		PVs:     c.Admin.CoreV1().PersistentVolumes(),
	}
	fixture.BoundPVC(c.Admin, r.Name)
	r.Resizer = resize.Resizer{
		Driver:      fixture.Driver,
		Timeout:     time.Minute,
		SlowRetry:   time.Nanosecond, // so that the next step may be the retry
		CachedClass: fixture.Live(t.Context(), c.Admin.StorageV1().VolumeAttributesClasses()),
		PrepareExpand: Prepared(func(_ context.Context, a resize.Attempt) (resource.Quantity, bool, error) {
			// The response is chosen before DuringCall, which may set up another call.
			nodeExpansionRequired := r.NodeStep
			err := r.Err
			size := a.Size
			if r.Reports != "" {
				size = resource.MustParse(r.Reports)
			}
			r.Calls = append(r.Calls, a.Size.String())
			once(&r.DuringCall)
			return size, nodeExpansionRequired, err
		}),
		PrepareModify: Prepared(func(_ context.Context, _ resize.Attempt, parameters map[string]string) error {
			err := r.Err
			r.Calls = append(r.Calls, parameters["tier"])
			once(&r.DuringCall)
			return err
		}),
	}
	return r
}

// A Prepare is a Resizer's PrepareExpand or PrepareModify.
type Prepare[F any] = func(context.Context, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (F, error)

// Prepared returns the Prepare of a call that needs no Secret.
func Prepared[F any](call F) Prepare[F] {
	return func(context.Context, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (F, error) {
		return call, nil
	}
}

// NodeOnly makes the driver one that has no ControllerExpandVolume.
func (r *ResizeRig) NodeOnly() {
	r.Resizer.PrepareExpand = nil
	r.Resizer.NodeOnly = true
}

// ReadWriteMany gives the rig another PVC, with that access mode.
func (r *ResizeRig) ReadWriteMany() {
	r.Name += "-shared"
	fixture.BoundPVC(r.Admin, r.Name, func(pv *corev1.PersistentVolume) {
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	})
}

// PVC returns the live PVC.
func (r *ResizeRig) PVC() *corev1.PersistentVolumeClaim { return fixture.Get(r.PVCs, r.Name) }

// PV returns the live PV.
func (r *ResizeRig) PV() *corev1.PersistentVolume { return fixture.Get(r.PVs, r.Name) }

// Request asks for a size.
func (r *ResizeRig) Request(size string) { fixture.Patch(r.PVCs, r.Name, fixture.RequestSize(size)) }

// RequestClass creates a class for a tier and asks for it.
func (r *ResizeRig) RequestClass(tier string) {
	r.createClass(tier)
	fixture.Patch(r.PVCs, r.Name, fixture.RequestClass(r.Name+"-"+tier))
}

func (r *ResizeRig) createClass(tier string) {
	classes := r.Admin.StorageV1().VolumeAttributesClasses()
	class := &storagev1.VolumeAttributesClass{
		ObjectMeta: fixture.Named(r.Name + "-" + tier),
		DriverName: fixture.Driver,
		Parameters: map[string]string{"tier": tier},
	}
	if fixture.Get(classes, class.Name) == nil {
		fixture.Must(classes.Create(r.T.Context(), class, metav1.CreateOptions{}))
	}
}

// Expand makes one pass on live objects.
func (r *ResizeRig) Expand() error { return r.expand(r.PVC(), r.PV()) }

func (r *ResizeRig) expand(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	pvcs := r.Subject.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	pvs := r.Subject.CoreV1().PersistentVolumes()
	return fixture.ErrorOf(r.Resizer.ReconcileExpansion(r.T.Context(), pvcs, pvs, pvc, pv))
}

// Modify makes one pass on live objects.
func (r *ResizeRig) Modify() error {
	pvcs := r.Subject.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	pvs := r.Subject.CoreV1().PersistentVolumes()
	return fixture.ErrorOf(r.Resizer.ReconcileModification(r.T.Context(), pvcs, pvs, r.PVC(), r.PV()))
}

// OnNode plays a kubelet whose NodeExpandVolume returns err, on a node where the volume has its first size.
func (r *ResizeRig) OnNode(err error) error {
	return ExpandOnNode(r.T.Context(), r.PVCs, r.PVC(), r.PV(), func(_ context.Context, size resource.Quantity) error {
		r.Calls = append(r.Calls, size.String()+" on the node")
		once(&r.DuringCall)
		return err
	})
}

// ExpandOnNode is ReconcileOnNode for a volume that had 1Gi when it was mounted.
func ExpandOnNode(ctx context.Context, pvcs resize.PVCClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, expand func(context.Context, resource.Quantity) error) error {
	return fixture.ErrorOf(resize.ReconcileOnNode(ctx, pvcs, pvc, pv, resource.MustParse("1Gi"), time.Minute, expand))
}

// State returns the state of the live objects, with each class under the name of its tier.
func (r *ResizeRig) State() ResizeState {
	state := ResizeStateOf(r.PVC(), r.PV())
	for _, class := range []*string{&state.PVClass, &state.PVCClass, &state.TargetClass} {
		*class = strings.TrimPrefix(*class, r.Name+"-")
	}
	return state
}

// Expect checks the calls so far and the objects. A call is the size of a ControllerExpandVolume, the tier of
// a ControllerModifyVolume, or a size "on the node" for a NodeExpandVolume.
func (r *ResizeRig) Expect(calls Calls, state ResizeState) {
	r.T.Helper()
	equal(r.T, "calls", r.Calls, calls)
	equal(r.T, "objects", r.State(), state)
}
