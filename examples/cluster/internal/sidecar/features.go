package sidecar

import (
	"flag"
	"maps"
	"slices"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/klog/v2"
)

// Gates has feature gates, which are all on by default. For one that cannot be turned off, the value says
// what the program does. For one that the program reads from [Options.Features], it is empty.
type Gates map[featuregate.Feature]string

// features is --feature-gates, and the flags for logging, which depend on it.
type features struct {
	gates   Gates
	enabled featuregate.FeatureGate
	logging *logsapi.LoggingConfiguration
}

func addFeatureFlags(own Gates) features {
	gates := Gates{"ReleaseLeaderElectionOnExit": "The Lease is released on exit, once all work has stopped"}
	maps.Copy(gates, own)
	specs := map[featuregate.Feature]featuregate.FeatureSpec{}
	for name := range gates {
		specs[name] = featuregate.FeatureSpec{Default: true, PreRelease: featuregate.Beta}
	}
	enabled := featuregate.NewFeatureGate()
	utilruntime.Must(enabled.Add(specs))
	utilruntime.Must(logsapi.AddFeatureGates(enabled))
	gates[logsapi.ContextualLogging] = "Contextual logging stays on, since it keeps Secrets out of the log"
	flag.Func("feature-gates", "Pairs such as Name=true, with commas between them:\n"+
		strings.Join(enabled.KnownFeatures(), "\n"), enabled.Set)

	logging := logsapi.NewLoggingConfiguration()
	logsapi.AddGoFlags(logging, flag.CommandLine)
	return features{gates: gates, enabled: enabled, logging: logging}
}

// apply sets up logging, and logs a line for each gate that was set to false but cannot be turned off.
func (f features) apply() error {
	logs.InitLogs()
	if err := logsapi.ValidateAndApply(f.logging, f.enabled); err != nil {
		return err
	}
	klog.EnableContextualLogging(true)
	for _, name := range slices.Sorted(maps.Keys(f.gates)) {
		if !f.enabled.Enabled(name) && f.gates[name] != "" {
			klog.InfoS("The feature gate cannot be turned off", "gate", name, "instead", f.gates[name])
		}
	}
	return nil
}
