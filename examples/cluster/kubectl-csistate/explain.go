package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

var explainable = []snapshot.Kind{
	snapshot.Pod, snapshot.PersistentVolumeClaim, snapshot.PersistentVolume, snapshot.VolumeAttachment, snapshot.Node,
}

func explainCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain KIND/NAME",
		Short: "Show the chain from Pod to node, and what happens next",
		Long: "Show the chain from Pod to node that passes through a Pod, PVC, PV, VolumeAttachment or Node,\n" +
			"with each link's state and what happens next. The object may be gone, if others still name it.\n" +
			"It only lists objects.",
		Example: "  kubectl csistate explain pod/db-0 -n shop\n" +
			"  kubectl csistate explain node/worker-1 -f dump.yaml",
		ValidArgsFunction: o.completeObjects(explainable),
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := parseTargets(args, explainable)
			if err != nil {
				return err
			}
			if len(targets) != 1 {
				return fmt.Errorf("explain takes one KIND/NAME, such as pod/db-0, not %d", len(targets))
			}
			return o.explain(cmd.Context(), targets[0])
		},
	}
	o.addDumpFlags(cmd)
	return cmd
}

func (o *options) explain(ctx context.Context, target snapshot.Ref) error {
	namespace, err := o.namespaceFor(target.Kind)
	if err != nil {
		return err
	}
	s, err := o.load(ctx, namespace)
	if err != nil {
		return err
	}
	if isNamespaced(target.Kind) {
		target.Namespace = namespace
	}
	explanation, err := diagnose.Explain(s, o.diagnoseOptions(s), target)
	if err != nil {
		return err
	}
	return write(o, explanation, explanationText)
}

// namespaceFor returns the namespace to look in, or "" for all. A dump has nothing to do with the kubeconfig.
func (o *options) namespaceFor(kind snapshot.Kind) (string, error) {
	if o.hasDump() || !isNamespaced(kind) {
		return *o.kube.Namespace, nil
	}
	namespace, _, err := o.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}
