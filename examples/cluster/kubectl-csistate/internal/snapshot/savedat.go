package snapshot

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// SavedAt estimates when a dump was saved. Without managedFields and Events, the API server's last write may be the
// very deletion that is stuck. So the heartbeats of the Nodes that are Ready count too: their median, since a
// kubelet's clock may be wrong.
func (s *Snapshot) SavedAt() time.Time {
	var heartbeats []time.Time
	for _, node := range s.Nodes {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				heartbeats = append(heartbeats, condition.LastHeartbeatTime.Time)
			}
		}
	}
	slices.SortFunc(heartbeats, time.Time.Compare)
	if median := (len(heartbeats) - 1) / 2; len(heartbeats) > 0 && heartbeats[median].After(s.Newest) {
		return heartbeats[median]
	}
	return s.Newest
}
