package main

import (
	"context"
	"flag"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

var (
	registrationDir = flag.String("registration-dir", "/var/lib/kubelet/plugins_registry",
		"Folder in which the kubelet looks for plugins.")
	registrationCheck = flag.Duration("registration-check", time.Minute,
		"Time between checks that the node plugin is registered.")
)

// keepRegistered does the work of node-driver-registrar, and repeats it whenever the CSINode needs that.
func keepRegistered(ctx context.Context, o *sidecar.Options) error {
	client, err := o.Client()
	if err != nil {
		return err
	}
	endpoint, err := filepath.Abs(o.CSIAddress)
	if err != nil {
		return err
	}
	r := &registrar{socket: filepath.Join(*registrationDir, driverName+"-reg.sock"), endpoint: endpoint}
	defer r.withdraw()
	node, _, _ := strings.Cut(*nodeID, "/")
	monitor := csinode.Monitor{
		Driver:   driverName,
		Node:     node,
		Client:   client,
		Offer:    r.offer,
		Interval: *registrationCheck,
	}
	return monitor.Run(ctx)
}

// A registrar tells the kubelet where the node plugin is.
type registrar struct {
	registration.UnimplementedRegistrationServer
	socket, endpoint string
	server           *grpc.Server
}

// offer recreates the registration socket, which the kubelet treats as a new plugin.
func (r *registrar) offer(ctx context.Context) error {
	r.withdraw()
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", r.socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }() // if it fails before the kubelet has called, the Monitor offers again
	r.server = server
	return nil
}

func (r *registrar) withdraw() {
	if r.server != nil {
		r.server.Stop()
	}
	_ = os.Remove(r.socket) // left by a process that was killed; Listen reports it if it stays
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              driverName,
		Endpoint:          r.endpoint,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (*registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	klog.InfoS("The kubelet has answered", "registered", s.GetPluginRegistered(), "error", s.GetError())
	return &registration.RegistrationStatusResponse{}, nil
}
