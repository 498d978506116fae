package repair

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
	"github.com/csistate/csistate/preconditions"
)

// An Outcome is what became of a step.
type Outcome string

// The outcomes.
const (
	Done      Outcome = "done"
	LeftAlone Outcome = "left alone"
	Failed    Outcome = "failed"
)

// Apply carries out a plan that was made from s, and sets each step's outcome.
func Apply(ctx context.Context, client kubernetes.Interface, s *snapshot.Snapshot, steps []Step) {
	releases := map[string][]*Step{} // by driver, since one listing serves all of a driver's PVs
	for i := range steps {
		switch step := &steps[i]; step.Object.Kind {
		case snapshot.CSINode:
			replaceCSINode(ctx, client, s, step)
		case snapshot.VolumeAttachment:
			vas := pin(client.StorageV1().VolumeAttachments(), s.Attachments)
			_, err := attach.FinishDetach(ctx, vas, s.Attachments[step.Object.Name])
			step.end(err)
		default:
			driver := diagnose.VolumeOf(s.PVs[step.Object.Name]).Driver
			releases[driver] = append(releases[driver], step)
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(releases)) {
		releasePVs(ctx, client, s, driver, releases[driver])
	}
}

func (s *Step) end(err error) {
	switch {
	case err == nil:
		s.Outcome = Done
	case errors.Is(err, errChanged), preconditions.IsStale(err), preconditions.IsGone(err):
		s.Outcome = LeftAlone
		s.Detail = "It has changed since the plan was made, so check it again."
	default:
		s.Outcome = Failed
		s.Detail = err.Error()
	}
}

func replaceCSINode(ctx context.Context, client kubernetes.Interface, s *snapshot.Snapshot, step *Step) {
	live := client.StorageV1().CSINodes()
	csiNodes := pinnedCSINodes{pinned: pin(live, s.CSINodes), Creator: live, deleter: live}
	result, err := csinode.EnsureCSINodeOwned(ctx, csiNodes, client.CoreV1().Nodes(), step.Object.Name)
	if err == nil && !result.Replaced {
		err = errChanged
	}
	step.end(err)
	if result.Replaced && err != nil {
		step.Outcome = Failed
		step.Detail = "It was deleted, but not created again: " + err.Error() + "."
	}
	if result.Replaced {
		step.Detail = strings.TrimSpace(step.Detail + " " + registerAgain(s, step.Object.Name))
	}
}

func releasePVs(ctx context.Context, client kubernetes.Interface, s *snapshot.Snapshot, driver string, steps []*Step) {
	var candidates []*corev1.PersistentVolume
	for _, step := range steps {
		candidates = append(candidates, s.PVs[step.Object.Name])
	}
	pvs := pin(client.CoreV1().PersistentVolumes(), s.PVs)
	err := attach.ReleasePVs(ctx, pvs, client.StorageV1().VolumeAttachments(), candidates, driver)
	for _, step := range steps {
		patchErr, patched := pvs.outcomes[step.Object.Name]
		reply := pvs.replies[step.Object.Name]
		switch {
		case patched && patchErr == nil && slices.Contains(reply.Finalizers, attach.Finalizer(driver)):
			step.end(errors.New("a webhook has put the finalizer back"))
		case patched:
			step.end(patchErr)
		case err != nil && len(pvs.outcomes) == 0: // the listing failed
			step.end(err)
		default:
			step.Outcome = LeftAlone
			step.Detail = "A VolumeAttachment now names it."
		}
	}
}
