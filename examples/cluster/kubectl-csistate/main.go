// Command kubectl-csistate is a kubectl plugin that finds stuck CSI volumes, explains them, and makes the
// repairs that are safe. docs/plugin.md is its manual.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's auth providers, such as OIDC
	"k8s.io/klog/v2"
)

// The exit codes, besides 0.
const (
	exitFaults = 1 // something is wrong, or was left unrepaired
	exitError  = 2 // it could not check
)

// version is set by make dist.
var version = "unknown"

// errFaults ends a command whose output has said what is wrong.
var errFaults = errors.New("something is wrong")

func main() {
	klog.SetLogger(logr.Discard()) // client-go would log the server's text as it is
	args := os.Args[1:]
	// kubectl asks a program of this name to complete a plugin's arguments, and a link to this one will do.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process
	os.Exit(run(ctx, args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}

func run(ctx context.Context, args []string, streams genericiooptions.IOStreams) (exitCode int) {
	root := &cobra.Command{
		Use:           "kubectl-csistate",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl csistate"},
		Short:         "Find stuck CSI volumes, explain them, and repair them safely",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
		// A suggestion takes several lines, and an error is printed on one.
		DisableSuggestions: true,
	}
	o := newOptions(root, streams)
	root.AddCommand(checkCommand(o), explainCommand(o), repairCommand(o))
	root.SetArgs(args)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errFaults):
		return exitFaults
	default:
		o.note("error: %v", err)
		return exitError
	}
}
