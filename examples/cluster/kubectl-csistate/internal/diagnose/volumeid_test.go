package diagnose

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestVolumesOn(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{
		VolumesAttached: []corev1.AttachedVolume{
			{Name: "kubernetes.io/csi/disk.example.com^pool/a^b"},
			{Name: "kubernetes.io/iscsi/portal^lun"}, // not a CSI volume
			{Name: "kubernetes.io/csi/no-separator"},
		},
		VolumesInUse: []corev1.UniqueVolumeName{"kubernetes.io/csi/file.example.com^c"},
	}}
	attached, inUse := volumesOn(node)
	assert.Equal(t, []VolumeID{{Driver: "disk.example.com", Handle: "pool/a^b"}}, attached)
	assert.Equal(t, []VolumeID{{Driver: "file.example.com", Handle: "c"}}, inUse)

	node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
	attached, inUse = volumesOn(node)
	assert.Len(t, attached, 1)
	assert.Empty(t, inUse)
}

func TestMultiNode(t *testing.T) {
	type modes = []corev1.PersistentVolumeAccessMode
	assert.False(t, multiNode(nil))
	assert.False(t, multiNode(modes{corev1.ReadWriteOnce, corev1.ReadWriteOncePod}))
	assert.True(t, multiNode(modes{corev1.ReadWriteOnce, corev1.ReadOnlyMany}))
	assert.True(t, multiNode(modes{corev1.ReadWriteMany}))
}
