package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// shortNames holds what each kind is called on a command line, besides its name and its plural.
var shortNames = map[snapshot.Kind][]string{
	snapshot.Pod:                   {"pod", "po"},
	snapshot.PersistentVolumeClaim: {"pvc"},
	snapshot.PersistentVolume:      {"pv"},
	snapshot.VolumeAttachment:      {"volumeattachment", "va"},
	snapshot.Node:                  {"node", "no"},
	snapshot.CSINode:               {"csinode"},
}

func isNamespaced(kind snapshot.Kind) bool {
	return kind == snapshot.Pod || kind == snapshot.PersistentVolumeClaim
}

func plural(kind snapshot.Kind) string {
	if strings.HasSuffix(string(kind), "s") {
		return string(kind) + "es"
	}
	return string(kind) + "s"
}

// parseKind also takes a kind with its group, as kubectl get -o name prints it.
func parseKind(word string, allowed []snapshot.Kind) (snapshot.Kind, error) {
	name := strings.TrimSuffix(strings.ToLower(word), ".storage.k8s.io")
	var choices []string
	for _, kind := range allowed {
		names := append([]string{strings.ToLower(string(kind)), strings.ToLower(plural(kind))}, shortNames[kind]...)
		if slices.Contains(names, name) {
			return kind, nil
		}
		choices = append(choices, shortNames[kind][0])
	}
	return "", fmt.Errorf("the kind %q is not one of %s", word, strings.Join(choices, ", "))
}

// parseTargets takes KIND/NAME... or KIND NAME..., as kubectl does.
func parseTargets(args []string, allowed []snapshot.Kind) (targets []snapshot.Ref, err error) {
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		word, name, _ := strings.Cut(prefix+arg, "/")
		if name == "" || strings.Contains(name, "/") {
			return nil, fmt.Errorf("%q is not of the form KIND/NAME", prefix+arg)
		}
		kind, err := parseKind(word, allowed)
		if err != nil {
			return nil, err
		}
		targets = append(targets, snapshot.Ref{Kind: kind, Name: name})
	}
	slices.SortFunc(targets, snapshot.Ref.Compare)
	return slices.Compact(targets), nil
}
