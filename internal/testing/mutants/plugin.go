package main

const (
	pluginDir = "examples/cluster/kubectl-csistate/"
	// onACluster begins the name of a guard whose test needs a control plane.
	onACluster = "on a cluster, "
)

func pluginGuards() []mutant {
	const (
		diagnose = pluginDir + "internal/diagnose/"
		repair   = pluginDir + "internal/repair/"
		snapshot = pluginDir + "internal/snapshot/"
	)
	return []mutant{
		off("a kind that is unknown is not empty", diagnose+"report.go", "!d.Knows(kind)"),
		off("work in progress", diagnose+"report.go", "d.Now.Sub(began.earliest) < d.OlderThan"),
		off("a holder that was not looked for", diagnose+"claims.go", "!known"),
		off("a class that was not looked for", diagnose+"pvcs.go", "!d.Knows(snapshot.VolumeAttributesClass)"),
		off("no release of a PV that a Node lists", diagnose+"volumes.go", "d.onSomeNode.Has(volume)"),
		off("no release of a PV that has a claim", diagnose+"volumes.go", "len(d.records[volume]) > 0"),
		off("no release of a PV without the Nodes", diagnose+"volumes.go", "!d.Knows(snapshot.Node)"),
		swap("no taint for a Node that is Ready", diagnose+"nodes.go", "!isReady(node)", "(true || isReady(node))"),
		off("quoting for the shell", diagnose+"command.go", "!plainWord.MatchString(word)"),
		swap("no control characters", pluginDir+"output.go", "unicode.IsGraphic(r)", "true || unicode.IsGraphic(r)"),
		off("the operator's statement", repair+"plan.go", "named && !r.BackendDetached"),
		swap("a kind's group", snapshot+"resources.go", "r.group == group", "group == group"),
		off("a YAML object that is cut short", snapshot+"yaml.go", "at == lastOfFile"),
		off("documents joined without a separator", snapshot+"yamltojson.go", "root.Kind == yaml.MappingNode"),
		off("the size of a dump", snapshot+"dump.go", "size > maxDumpSize"),

		off(onACluster+"asking before a repair", pluginDir+"repair.go", "!o.yes"),
		cut(onACluster+"a dry run", pluginDir+"repair.go", "|| o.dryRun"),
		off(onACluster+"an object that has changed", repair+"pinned.go",
			"obj.GetResourceVersion() != p.planned[name].GetResourceVersion()"),
		off(onACluster+"the second look", pluginDir+"check.go", "report.Unconfirmed()"),
	}
}
