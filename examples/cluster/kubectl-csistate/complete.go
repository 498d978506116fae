package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// completionTimeout is how long a shell waits for the cluster. A completion that fails offers nothing.
const completionTimeout = 5 * time.Second

func (o *options) addCompletions(root *cobra.Command) {
	for flag, choices := range map[string]func(context.Context) []string{
		"output":    func(context.Context) []string { return slices.Clone(formats) },
		"context":   o.contexts,
		"namespace": o.namespaces,
	} {
		complete := func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			return matching(choices(ctx), typed), cobra.ShellCompDirectiveNoFileComp
		}
		cobra.CheckErr(root.RegisterFlagCompletionFunc(flag, complete))
	}
}

func (o *options) contexts(context.Context) []string {
	config, _ := o.kube.ToRawKubeConfigLoader().RawConfig()
	return slices.Collect(maps.Keys(config.Contexts))
}

func (o *options) namespaces(ctx context.Context) (names []string) {
	client, err := o.client()
	if err != nil || o.hasDump() {
		return nil
	}
	list, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, namespace := range list.Items {
		names = append(names, namespace.Name)
	}
	return names
}

// completeObjects completes KIND/, and then the name. After a KIND that stands alone it completes the name.
func (o *options) completeObjects(kinds []snapshot.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (choices []string, _ cobra.ShellCompDirective) {
		word, _, hasKind := strings.Cut(typed, "/")
		prefix := word + "/"
		if len(args) > 0 && !strings.Contains(args[0], "/") {
			word = args[0]
			hasKind = true
			prefix = ""
		}
		if !hasKind {
			for _, kind := range kinds {
				choices = append(choices, shortNames[kind][0]+"/")
			}
			return matching(choices, typed), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		if kind, err := parseKind(word, kinds); err == nil && !slices.Contains(o.files, "-") {
			for _, name := range o.names(ctx, kind) {
				choices = append(choices, prefix+name)
			}
		}
		return matching(choices, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func (o *options) names(ctx context.Context, kind snapshot.Kind) []string {
	namespace, err := o.namespaceFor(kind)
	if err != nil {
		return nil
	}
	s, err := o.load(ctx, namespace, kind)
	if err != nil {
		return nil
	}
	return s.Names(kind)
}

// matching leaves out a choice that is not plain text.
func matching(choices []string, typed string) []string {
	slices.Sort(choices)
	return slices.DeleteFunc(slices.Compact(choices), func(choice string) bool {
		return !strings.HasPrefix(choice, typed) || printable(choice) != choice
	})
}
