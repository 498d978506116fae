package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"

	"github.com/csistate/csistate/attach"
)

// A Driver is a connection to a CSI controller plugin.
type Driver struct {
	csi.ControllerClient
	Name string
	Can  rpc.ControllerCapabilitySet
	Conn *grpc.ClientConn
	// Migration is nil unless the driver replaces an in-tree plugin.
	Migration attach.Migration

	metrics csimetrics.CSIMetricsManager
}

// Connect waits for the driver, asks what it can do, and serves the metrics of its calls. If a later call finds
// the connection lost, the program stops: the driver may be gone for good, or be back with other capabilities.
func (o *Options) Connect(ctx context.Context) (*Driver, error) {
	d, err := o.connect(ctx, newMetricsManager())
	if err != nil {
		return nil, err
	}
	if translator := translation.New(); translator.IsMigratedCSIDriverByName(d.Name) {
		_ = d.Conn.Close() // a connection's metrics cannot be given another label
		d, err = o.connect(ctx, newMetricsManager(csimetrics.WithMigration()))
		if err != nil {
			return nil, err
		}
		d.Migration = migration{translator}
	}
	d.metrics.RegisterToServer(o.mux, o.MetricsPath)
	return d, nil
}

func (o *Options) connect(ctx context.Context, metrics csimetrics.CSIMetricsManager) (*Driver, error) {
	// connection.ExitOnConnectionLoss would not wait for the workers, nor release the Lease.
	stop := connection.OnConnectionLoss(func(context.Context) (reconnect bool) {
		o.fail(errors.New("lost the connection to the CSI driver"))
		return false
	})
	address := o.CSIAddress
	if path, err := filepath.Abs(address); err == nil && !strings.Contains(address, ":") {
		address = path // csi-lib-utils would take a relative path for a host's name
	}
	conn, err := connection.Connect(ctx, address, metrics, stop)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", o.CSIAddress, err)
	}
	if err := rpc.ProbeForever(ctx, conn, o.Timeout); err != nil {
		return nil, err
	}
	calls := controllerConn{ClientConn: conn, metrics: connection.ExtendedCSIMetricsManager{CSIMetricsManager: metrics}}
	d := &Driver{ControllerClient: csi.NewControllerClient(calls), Conn: conn, metrics: metrics}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	d.Name, err = rpc.GetDriverName(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("call GetPluginInfo: %w", err)
	}
	metrics.SetDriverName(d.Name)
	plugin, err := rpc.GetPluginCapabilities(ctx, conn)
	if err == nil && plugin[csi.PluginCapability_Service_CONTROLLER_SERVICE] {
		d.Can, err = rpc.GetControllerCapabilities(ctx, conn)
	}
	if err != nil {
		return nil, fmt.Errorf("ask for the driver's capabilities: %w", err)
	}
	return d, nil
}

// Capability says how a volume is used, in CSI's terms. Its error is InvalidArgument.
func (d *Driver) Capability(volume *corev1.PersistentVolumeSpec, defaultFSType string) (*csi.VolumeCapability, error) {
	singleNodeMultiWriter := d.Can[csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
	mode, err := accessmodes.ToCSIAccessMode(volume.AccessModes, singleNodeMultiWriter)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{
			FsType:     cmp.Or(volume.CSI.FSType, defaultFSType),
			MountFlags: volume.MountOptions,
		}},
	}
	if volume.VolumeMode != nil && *volume.VolumeMode == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability, nil
}

type migration struct{ translation.CSITranslator }

func (m migration) Translate(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	return m.TranslateInTreePVToCSI(klog.Background(), pv)
}
