// Package repair plans and makes the repairs that need no access to the storage system.
package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// Kinds holds the kinds that a plan needs.
var Kinds = []snapshot.Kind{
	snapshot.CSINode, snapshot.Node, snapshot.VolumeAttachment, snapshot.ConfigMap, snapshot.PersistentVolume,
}

// A Request is what the operator asks for.
type Request struct {
	// Targets, if there are any, are the only objects to repair.
	Targets []snapshot.Ref
	// BackendDetached is the operator's statement about each VolumeAttachment among them.
	BackendDetached bool
}

// Validate refuses a VolumeAttachment without the statement, and the statement without a VolumeAttachment.
func (r Request) Validate() error {
	named := slices.ContainsFunc(r.Targets, func(t snapshot.Ref) bool { return t.Kind == snapshot.VolumeAttachment })
	switch {
	case named && !r.BackendDetached:
		return errors.New("removing a VolumeAttachment's finalizer leaves its disk attached with no record: " +
			"detach the volume in the storage system, and then pass --backend-detached")
	case !named && r.BackendDetached:
		return errors.New("--backend-detached needs the name of each VolumeAttachment that it is about")
	}
	return nil
}

// A Step is the repair of one object.
type Step struct {
	Object snapshot.Ref `json:"object"`
	Action string       `json:"action"`
	// Outcome and Detail are set by Apply.
	Outcome Outcome `json:"outcome,omitempty"`
	Detail  string  `json:"detail,omitempty"`
}

// Plan returns the steps for a valid request, and a note for each kind that it had to do without.
// It is an error if a target cannot be repaired.
func Plan(s *snapshot.Snapshot, o diagnose.Options, r Request) (steps []Step, notes []string, err error) {
	for _, kind := range Kinds {
		if !s.Knows(kind) {
			notes = append(notes, fmt.Sprintf("The plan ignores %ss, since %s.", kind, s.Unknown[kind]))
		}
	}
	if len(r.Targets) == 0 && !s.Knows(snapshot.Node) {
		return nil, nil, fmt.Errorf("each repair needs the Nodes, but %s", s.Unknown[snapshot.Node])
	}
	targets := sets.New(r.Targets...)
	why := map[snapshot.Ref]string{} // an object's finding, if it cannot be repaired
	steps = []Step{}
	report, err := diagnose.Run(s, o)
	if err != nil {
		return nil, nil, err
	}
	for _, f := range report.Findings {
		switch {
		case len(targets) > 0 && !targets.Has(f.Object):
		case f.Repairable:
			steps = append(steps, Step{Object: f.Object, Action: action(s, f.Object)})
		default:
			why[f.Object] = strings.TrimSpace(why[f.Object] + " " + f.Cause + " " + f.Next)
		}
	}
	for _, step := range steps {
		targets.Delete(step.Object)
	}
	var attachments []string
	for _, target := range slices.SortedFunc(slices.Values(targets.UnsortedList()), snapshot.Ref.Compare) {
		if err := refusal(s, target, why[target]); err != nil {
			return nil, nil, fmt.Errorf("cannot repair %v: %w", target, err)
		}
		attachments = append(attachments, target.Name)
	}
	for i, statement := range diagnose.Detached(s, attachments...) {
		ref := snapshot.Ref{Kind: snapshot.VolumeAttachment, Name: attachments[i]}
		steps = append(steps, Step{Object: ref, Action: "Remove the attacher's finalizer. " + statement})
	}
	return steps, notes, nil
}

func action(s *snapshot.Snapshot, ref snapshot.Ref) string {
	if ref.Kind == snapshot.PersistentVolume {
		return "Remove the attacher's finalizer, so that its deletion can finish."
	}
	return strings.TrimSpace("Replace it with one that its Node owns. " + registerAgain(s, ref.Name))
}

func registerAgain(s *snapshot.Snapshot, csiNode string) string {
	var drivers []string
	for _, driver := range s.CSINodes[csiNode].Spec.Drivers {
		drivers = append(drivers, driver.Name)
	}
	if len(drivers) == 0 {
		return ""
	}
	return "Then restart the node plugin of " + strings.Join(drivers, " and ") + " on that node, to register again."
}

// refusal returns why a target that has no safe repair gets none. For a VolumeAttachment whose attacher has
// yet to finish a detach, it returns nil.
func refusal(s *snapshot.Snapshot, target snapshot.Ref, finding string) error {
	va := s.Attachments[target.Name]
	switch {
	case !s.Knows(target.Kind):
		return errors.New(s.Unknown[target.Kind])
	case !slices.Contains(s.Names(target.Kind), target.Name):
		return errors.New("it does not exist")
	case target.Kind != snapshot.VolumeAttachment && finding != "":
		return errors.New(finding)
	case target.Kind != snapshot.VolumeAttachment:
		return errors.New("it has no finding that is older than --older-than, or a kind could not be listed")
	case va.DeletionTimestamp == nil:
		return errors.New("it is not being deleted, so its volume is still wanted on the node")
	case attach.StateOf(va) == attach.Detached:
		return errors.New("it does not have the attacher's finalizer")
	}
	return nil
}
