package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/repair"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

var repairable = []snapshot.Kind{snapshot.CSINode, snapshot.PersistentVolume, snapshot.VolumeAttachment}

type repairOptions struct {
	*options
	repair.Request
	dryRun string
	yes    bool
}

func repairCommand(shared *options) *cobra.Command {
	o := &repairOptions{options: shared}
	cmd := &cobra.Command{
		Use:   "repair [KIND/NAME...]",
		Short: "Make the repairs that need no access to the storage system",
		Long: "Replace each CSINode that an earlier Node owns, and remove the attacher's finalizer from each\n" +
			"deleted PV that nothing uses. With arguments, repair only those objects.\n" +
			"It shows the plan and asks. An object that changes meanwhile is left alone.\n" +
			"It exits with 0 if all of the plan was done, 1 if not, and 2 if it could not make a plan.",
		Example: "  kubectl csistate repair --dry-run\n" +
			"  kubectl csistate repair csinode/worker-1\n" +
			"  kubectl csistate repair volumeattachment/csi-0a1b --backend-detached",
		ValidArgsFunction: o.completeObjects(repairable),
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := parseTargets(args, repairable)
			if err != nil {
				return err
			}
			o.Targets = targets
			return o.repair(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&o.dryRun, "dry-run", "none", "With client or server, show the plan and change nothing.")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().BoolVar(&o.BackendDetached, "backend-detached", false,
		"State that the storage system has detached each named VolumeAttachment, so its finalizer can be removed.")
	return cmd
}

// repairResult is the output of the command.
type repairResult struct {
	Repairs []repair.Step `json:"repairs"`
}

func (o *repairOptions) repair(ctx context.Context) error {
	dryRun, err := parseDryRun(o.dryRun)
	if err := cmp.Or(err, o.Validate()); err != nil {
		return err
	}
	s, err := o.load(ctx, "", repair.Kinds...)
	if err != nil {
		return err
	}
	steps, notes, err := repair.Plan(s, o.diagnoseOptions(s), o.Request)
	if err != nil {
		return err
	}
	for _, note := range notes {
		o.note("%s", note)
	}
	if len(steps) == 0 || dryRun {
		return write(o.options, repairResult{Repairs: steps}, planText)
	}
	for _, line := range planText(repairResult{Repairs: steps}) {
		o.note("%s", line)
	}
	if !o.yes && !o.confirm(ctx) {
		o.note("Nothing was changed. Answer yes, or pass --yes.")
		return errFaults
	}
	client, err := o.client()
	if err != nil {
		return err
	}
	repair.Apply(ctx, client, s, steps)
	err = write(o.options, repairResult{Repairs: steps}, outcomeText)
	if err == nil && slices.ContainsFunc(steps, func(step repair.Step) bool { return step.Outcome != repair.Done }) {
		return errFaults
	}
	return err
}

// parseDryRun takes kubectl's spellings, and its older true and false.
func parseDryRun(value string) (bool, error) {
	if i := slices.Index([]string{"none", "client", "server"}, value); i >= 0 {
		return i > 0, nil
	}
	dryRun, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("--dry-run must be none, client or server, not %q", value)
	}
	return dryRun, nil
}

// confirm reports whether the answer is yes. The end of the input and an interrupt count as no.
func (o *repairOptions) confirm(ctx context.Context) bool {
	_, _ = fmt.Fprint(o.ErrOut, "Go ahead? [y/N] ")
	answered := make(chan string, 1)
	go func() {
		input := bufio.NewScanner(o.In)
		input.Scan()
		answered <- strings.ToLower(strings.TrimSpace(input.Text()))
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func planText(r repairResult) (lines []string) {
	if len(r.Repairs) == 0 {
		return []string{"There is nothing that can be repaired safely. See kubectl csistate check."}
	}
	for _, step := range r.Repairs {
		lines = append(lines, fmt.Sprintf("%v: %s", step.Object, step.Action))
	}
	return lines
}

func outcomeText(r repairResult) (lines []string) {
	for _, step := range r.Repairs {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%v: %s. %s", step.Object, step.Outcome, step.Detail)))
	}
	return lines
}
