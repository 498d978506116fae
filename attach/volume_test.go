package attach_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/attach"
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
	attached, inUse := attach.VolumesOn(node)
	assert.Equal(t, []attach.VolumeID{{Driver: "disk.example.com", Handle: "pool/a^b"}}, attached)
	assert.Equal(t, []attach.VolumeID{{Driver: "file.example.com", Handle: "c"}}, inUse)

	node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
	attached, inUse = attach.VolumesOn(node)
	assert.Len(t, attached, 1)
	assert.Empty(t, inUse)

	attached, _ = attach.VolumesOn(nil)
	assert.Empty(t, attached)
}

func TestMultiNode(t *testing.T) {
	type modes = []corev1.PersistentVolumeAccessMode
	assert.False(t, attach.MultiNode(nil))
	assert.False(t, attach.MultiNode(modes{corev1.ReadWriteOnce, corev1.ReadWriteOncePod}))
	assert.True(t, attach.MultiNode(modes{corev1.ReadWriteOnce, corev1.ReadOnlyMany}))
	assert.True(t, attach.MultiNode(modes{corev1.ReadWriteMany}))
}
