package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// confirmAfter is the longest wait before a finding of unknown age is confirmed.
const confirmAfter = 10 * time.Second

type checkOptions struct {
	*options
	node, driver  string
	allNamespaces bool
}

func checkCommand(shared *options) *cobra.Command {
	o := &checkOptions{options: shared}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List what is wrong with CSI volumes, one cause at a time",
		Long: "List what is wrong with CSI volumes, in all namespaces unless --namespace names one.\n" +
			"It only lists objects. It exits with 0 if it finds nothing, 1 if it does, and 2 if it could not check.",
		Example: "  kubectl csistate check\n" +
			"  kubectl csistate check --node=worker-1 --older-than=30s -o json\n" +
			"  kubectl csistate check -f must-gather.tar.gz",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.check(cmd.Context()) },
	}
	o.addDumpFlags(cmd)
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Check all namespaces, which is the default.")
	cmd.Flags().StringVar(&o.node, "node", "", "Show only what concerns this node.")
	cmd.Flags().StringVar(&o.driver, "driver", "", "Show only what concerns this CSI driver.")
	return cmd
}

func (o *checkOptions) check(ctx context.Context) error {
	report, err := o.runChecks(ctx, nil)
	if err == nil && !o.hasDump() && report.Unconfirmed() {
		report, err = o.confirmFindings(ctx, report)
	}
	if err != nil {
		return err
	}
	if err := write(o.options, report, reportText); err != nil {
		return err
	}
	switch {
	case report.NothingChecked:
		return errors.New("nothing could be checked")
	case len(report.Findings) > 0:
		return errFaults
	}
	return nil
}

func (o *checkOptions) runChecks(ctx context.Context, earlier *diagnose.Report) (diagnose.Report, error) {
	namespace := *o.kube.Namespace
	if o.allNamespaces {
		namespace = ""
	}
	s, err := o.load(ctx, namespace)
	if err != nil {
		return diagnose.Report{}, err
	}
	covered := s.KnowsIn(snapshot.Pod, namespace) || s.KnowsIn(snapshot.PersistentVolumeClaim, namespace)
	if o.hasDump() && namespace != "" && !covered && len(s.Pods)+len(s.PVCs) == 0 {
		return diagnose.Report{}, fmt.Errorf("the dump lacks the Pods and PVCs of the namespace %q", namespace)
	}
	opts := o.diagnoseOptions(s)
	opts.Node, opts.Driver, opts.Earlier = o.node, o.driver, earlier
	return diagnose.Run(s, opts)
}

// confirmFindings checks again, and drops what has been resolved meanwhile. That includes what only seemed
// wrong because two kinds were listed at different moments.
func (o *checkOptions) confirmFindings(ctx context.Context, first diagnose.Report) (diagnose.Report, error) {
	wait := min(o.olderThan, confirmAfter)
	o.progress("Checking again in %v, to rule out work in progress", wait)
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return o.runChecks(ctx, &first)
}
