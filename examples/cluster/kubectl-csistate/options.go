package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// options holds the flags that several commands have.
type options struct {
	genericiooptions.IOStreams
	kube      *genericclioptions.ConfigFlags
	output    string
	olderThan time.Duration
	files     []string
	at        time.Time
}

var formats = []string{"json", "yaml"}

func newOptions(root *cobra.Command, streams genericiooptions.IOStreams) *options {
	o := &options{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	o.kube.CacheDir = nil // there is no discovery to cache
	flags := root.PersistentFlags()
	o.kube.AddFlags(flags)
	flags.StringVarP(&o.output, "output", "o", "", "Output format: json or yaml. The default is text.")
	flags.DurationVar(&o.olderThan, "older-than", diagnose.DefaultOlderThan,
		"Age at which work in progress counts as a fault.")
	o.addCompletions(root)
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return o.validate() }
	return o
}

func (o *options) addDumpFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil,
		"Read a dump, not a cluster: a file, a directory, an archive, or - for standard input. May be repeated.")
	cmd.Flags().TimeVar(&o.at, "at", time.Time{}, []string{time.RFC3339},
		"When the dump was saved, such as 2026-03-01T12:00:00Z. Ages count up to then, not to its last write.")
}

func (o *options) validate() error {
	switch {
	case o.output != "" && !slices.Contains(formats, o.output):
		return fmt.Errorf("--output must be json or yaml, not %q", o.output)
	case o.olderThan < 0:
		return fmt.Errorf("--older-than must not be negative, as %v is", o.olderThan)
	case !o.at.IsZero() && !o.hasDump():
		return errors.New("--at is for a dump, so it needs --filename")
	}
	return nil
}

func (o *options) hasDump() bool { return len(o.files) > 0 }

func (o *options) client() (kubernetes.Interface, error) {
	config, err := o.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 50, 50 // for requests that go one at a time
	config.ContentType = runtime.ContentTypeJSON
	config.WarningHandler = rest.NoWarnings{}
	return kubernetes.NewForConfig(config)
}

// load reads the dump, or else lists the given kinds, or all, from the cluster.
func (o *options) load(ctx context.Context, namespace string, kinds ...snapshot.Kind) (*snapshot.Snapshot, error) {
	if o.hasDump() {
		s, err := snapshot.FromDump(o.files, o.In, namespace)
		if err == nil && !o.at.IsZero() && o.at.Before(s.Newest.Truncate(time.Second)) {
			return nil, fmt.Errorf("--at is before %s, the API server's last write in the dump",
				s.Newest.UTC().Format(time.RFC3339))
		}
		return s, err
	}
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	lister := snapshot.Lister{Client: client.CoreV1().RESTClient(), Namespace: namespace}
	lister.Progress = func(kind snapshot.Kind, page int) { o.progress("Listing %s, page %d", plural(kind), page) }
	defer o.progress("")
	return lister.List(ctx, kinds...)
}

// progress replaces the last line of a terminal. Elsewhere it writes nothing.
func (o *options) progress(format string, args ...any) {
	if printers.IsTerminal(o.ErrOut) {
		_, _ = fmt.Fprintf(o.ErrOut, "\r%-70s\r", fmt.Sprintf(format, args...))
	}
}

func (o *options) diagnoseOptions(s *snapshot.Snapshot) diagnose.Options {
	opts := diagnose.Options{Now: o.at, OlderThan: o.olderThan}
	switch {
	case !o.at.IsZero():
	case o.hasDump() && !s.SavedAt().IsZero():
		opts.Now = s.SavedAt()
	default:
		opts.Now = time.Now()
	}
	// These choose the cluster. Credentials stay out of the output.
	for _, flag := range []struct{ name, value string }{
		{"kubeconfig", *o.kube.KubeConfig},
		{"context", *o.kube.Context},
		{"cluster", *o.kube.ClusterName},
		{"server", *o.kube.APIServer},
	} {
		if flag.value != "" {
			opts.Flags = append(opts.Flags, "--"+flag.name+"="+flag.value)
		}
	}
	return opts
}
