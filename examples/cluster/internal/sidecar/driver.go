package sidecar

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A Driver is a connection to a CSI controller plugin.
type Driver struct {
	csi.ControllerClient
	Name string
	Can  rpc.ControllerCapabilitySet

	conn   *grpc.ClientConn
	client typedcorev1.SecretsGetter
}

// Connect waits for the driver and asks what it can do. client is for reading Secrets.
func (o *Options) Connect(ctx context.Context, client typedcorev1.SecretsGetter) (*Driver, error) {
	conn, err := connection.Connect(ctx, o.CSIAddress, nil)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", o.CSIAddress, err)
	}
	d := &Driver{ControllerClient: csi.NewControllerClient(conn), conn: conn, client: client}
	if err := rpc.ProbeForever(ctx, conn, o.Timeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	d.Name, err = rpc.GetDriverName(ctx, conn)
	if err != nil {
		return nil, err
	}
	plugin, err := rpc.GetPluginCapabilities(ctx, conn)
	if err != nil {
		return nil, err
	}
	if plugin[csi.PluginCapability_Service_CONTROLLER_SERVICE] {
		d.Can, err = rpc.GetControllerCapabilities(ctx, conn)
	}
	return d, err
}

// ExpandsVolumes reports whether the plugin can expand volumes at all, on the controller or the node.
func (d *Driver) ExpandsVolumes(ctx context.Context) (bool, error) {
	reply, err := csi.NewIdentityClient(d.conn).GetPluginCapabilities(ctx, &csi.GetPluginCapabilitiesRequest{})
	expands := func(c *csi.PluginCapability) bool { return c.GetVolumeExpansion() != nil }
	return slices.ContainsFunc(reply.GetCapabilities(), expands), err
}

// Secrets reads the Secret that a volume names for a call, if it names one.
func (d *Driver) Secrets(ctx context.Context, ref *corev1.SecretReference) (map[string]string, error) {
	secrets := map[string]string{}
	if ref == nil {
		return secrets, nil
	}
	secret, err := d.client.Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read Secret %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	for key, value := range secret.Data {
		secrets[key] = string(value)
	}
	return secrets, nil
}

// Capability says how a volume is used, in CSI's terms.
func (d *Driver) Capability(volume *corev1.PersistentVolumeSpec) (*csi.VolumeCapability, error) {
	singleNodeMultiWriter := d.Can[csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
	mode, err := accessmodes.ToCSIAccessMode(volume.AccessModes, singleNodeMultiWriter)
	if err != nil {
		return nil, err
	}
	mount := &csi.VolumeCapability_MountVolume{FsType: volume.CSI.FSType, MountFlags: volume.MountOptions}
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: mount},
	}
	if volume.VolumeMode != nil && *volume.VolumeMode == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability, nil
}
