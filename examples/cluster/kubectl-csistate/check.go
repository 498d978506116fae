package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// secondLook is the longest wait before a finding of unknown age is confirmed.
const secondLook = 10 * time.Second

func checkCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List what is wrong with CSI volumes",
		Long: "List what is wrong with CSI volumes, in all namespaces unless --namespace names one.\n" +
			"It only lists objects. It exits with 0 if it finds nothing, 1 if it does, and 2 if it could not look.",
		Example: "  kubectl csistate check\n" +
			"  kubectl csistate check --older-than=30s -o json\n" +
			"  kubectl get pods,pvc,pv,volumeattachments,nodes,csinodes -A -o json --show-managed-fields |\n" +
			"    kubectl csistate check -f -",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.check(cmd.Context()) },
	}
	o.addDumpFlags(cmd)
	cmd.Flags().BoolP("all-namespaces", "A", false, "Check all namespaces, which is the default.")
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if all, _ := cmd.Flags().GetBool("all-namespaces"); all {
			*o.kube.Namespace = ""
		}
	}
	return cmd
}

func (o *options) check(ctx context.Context) error {
	s, report, err := o.look(ctx)
	if err != nil {
		return err
	}
	if o.hasDump() {
		o.warnOfAnOldDump(s, report)
	} else if report.Unconfirmed() {
		report, err = o.lookAgain(ctx, report)
		if err != nil {
			return err
		}
	}
	if err := write(o, report, reportText); err != nil {
		return err
	}
	switch {
	case report.Blind():
		return errors.New("nothing could be checked")
	case len(report.Findings) > 0:
		return errFaults
	}
	return nil
}

func (o *options) look(ctx context.Context) (*snapshot.Snapshot, diagnose.Report, error) {
	s, err := o.load(ctx, *o.kube.Namespace)
	if err != nil {
		return nil, diagnose.Report{}, err
	}
	return s, diagnose.Run(s, o.diagnoseOptions()), nil
}

// lookAgain drops what has passed meanwhile. That includes what only seemed wrong because two kinds were
// listed at different moments.
func (o *options) lookAgain(ctx context.Context, first diagnose.Report) (diagnose.Report, error) {
	wait := min(o.olderThan, secondLook)
	o.progress("Looking again in %v, to rule out work in progress", wait)
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	_, second, err := o.look(ctx)
	return second.ConfirmedBy(first), err
}

// warnOfAnOldDump prints a note if a finding may have been work in progress when the dump was saved.
func (o *options) warnOfAnOldDump(s *snapshot.Snapshot, report diagnose.Report) {
	wasYoung := func(f diagnose.Finding) bool { return s.Newest.Sub(f.Since) < o.olderThan }
	if o.at.IsZero() && slices.ContainsFunc(report.Findings, wasYoung) {
		o.note("Ages count up to now. If the dump was saved soon after its newest timestamp, pass --at=%s.",
			s.Newest.UTC().Format(time.RFC3339))
	}
}
