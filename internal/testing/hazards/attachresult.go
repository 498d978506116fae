package hazards

import (
	"fmt"
	"strings"

	"github.com/csistate/csistate/attach"
)

// Reconcile syncs the VolumeAttachment, and describes the outcome.
func (r *AttachRig) Reconcile(a *attach.Attacher) string {
	return Describe(a.Reconcile(r.T.Context(), r.Name))
}

// Describe gives an Attacher's outcome in one line.
func Describe(result attach.Result, err error) string {
	var parts []string
	for _, step := range result.Steps {
		words := strings.Fields(fmt.Sprintln(step.Action, step.NodeID, step.Reason))
		if step.FollowUp {
			words = append(words, "follow-up")
		}
		if step.Err != nil {
			words = append(words, "failed")
		}
		parts = append(parts, strings.Join(words, " "))
	}
	if result.Idle != "" {
		parts = append(parts, result.Idle)
	}
	for _, nodeID := range result.GivenUp {
		parts = append(parts, "gave up on "+nodeID)
	}
	if err != nil {
		parts = append(parts, "error")
	} else if result.RequeueAfter > 0 {
		parts = append(parts, fmt.Sprint("again in ", result.RequeueAfter))
	}
	return strings.Join(parts, ", ")
}
