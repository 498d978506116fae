package preconditions_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/internal/testing/fixture"
)

// serve runs an HTTP server on in-memory connections, which a synctest clock can wait on.
func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	l := pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: handler}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) }) // it ends with Close
	t.Cleanup(func() {
		fixture.Check(server.Close())
		serving.Wait()
	})
	transport := &http.Transport{DialContext: l.dial, DisableKeepAlives: true}
	return &rest.Config{Host: "http://localhost", QPS: -1, Transport: transport}
}

type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipes) Close() error {
	close(l.closed)
	return nil
}

func (pipes) Addr() net.Addr { return &net.UnixAddr{} }

// leaseHandler serves an elector's three requests from a client.
func leaseHandler(leases typedcoordinationv1.LeaseInterface) http.HandlerFunc {
	codec := scheme.Codecs.LegacyCodec(coordinationv1.SchemeGroupVersion)
	return func(w http.ResponseWriter, r *http.Request) {
		lease := &coordinationv1.Lease{}
		code := http.StatusOK
		body, err := io.ReadAll(r.Body)
		if err == nil && r.Method != http.MethodGet {
			_, _, err = codec.Decode(body, nil, lease)
		}
		switch {
		case err != nil: // the client has gone
			return
		case r.Method == http.MethodGet:
			lease, err = leases.Get(r.Context(), path.Base(r.URL.Path), metav1.GetOptions{})
		case r.Method == http.MethodPut:
			lease, err = leases.Update(r.Context(), lease, metav1.UpdateOptions{})
		default:
			lease, err = leases.Create(r.Context(), lease, metav1.CreateOptions{})
			code = http.StatusCreated
		}
		w.Header().Set("Content-Type", "application/json")
		var failure *apierrors.StatusError
		if errors.As(err, &failure) {
			w.WriteHeader(int(failure.ErrStatus.Code))
			_ = codec.Encode(&failure.ErrStatus, w)
			return
		}
		w.WriteHeader(code)
		_ = codec.Encode(lease, w)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
