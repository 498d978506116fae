package preconditions

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/types"
)

// Wrap returns a transport that shows t the requests for a Lease. It changes no request or response, but
// refuses a write that would let two terms overlap:
//
//	config.Wrap(term.Wrap)
//
// Other kinds may share that config. If it acquires a second Lease, the term is never held again. A nil Term, which
// means that there is no election, returns next.
func (t *Term) Wrap(next http.RoundTripper) http.RoundTripper {
	if t == nil {
		return next
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(coordinationv1.SchemeGroupVersion, &coordinationv1.Lease{})
	codecs := serializer.NewCodecFactory(scheme, serializer.WithSerializer(cbor.NewSerializerInfo))
	return leaseTransport{term: t, next: next, decoder: codecs.UniversalDeserializer()}
}

type leaseTransport struct {
	term    *Term
	next    http.RoundTripper
	decoder runtime.Decoder
}

// WrappedRoundTripper lets client-go reach the connections.
func (l leaseTransport) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l leaseTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	name, isLease := leaseIn(request)
	if !isLease {
		return l.next.RoundTrip(request)
	}
	wanted := l.requested(request)
	name.Name = cmp.Or(name.Name, wanted.Name) // a create has none in its path
	sent, err := l.term.sending(name, request.Method, wanted)
	if err != nil {
		if request.Body != nil {
			err = errors.Join(err, request.Body.Close())
		}
		return nil, err
	}
	response, err := l.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusNotFound {
		l.term.saw(name, &coordinationv1.Lease{})
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return response, nil
	}

	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	lease := l.decode(body)
	if holder := tenureOf(wanted).holder; holder != "" && holder == tenureOf(lease).holder {
		l.term.acquired(name, lease, sent, ageOf(lease, response))
	} else {
		l.term.saw(name, lease)
	}
	return response, nil
}

// leaseIn returns the Lease that a request reads or writes. Lists, watches and dry runs have none.
func leaseIn(request *http.Request) (types.NamespacedName, bool) {
	_, path, _ := strings.Cut(request.URL.Path, "/apis/coordination.k8s.io/v1/namespaces/")
	namespace, path, _ := strings.Cut(path, "/")
	resource, name, _ := strings.Cut(path, "/")
	if resource != "leases" || name == "" && request.Method != http.MethodPost {
		return types.NamespacedName{}, false
	}
	query := request.URL.Query()
	return types.NamespacedName{Namespace: namespace, Name: name}, !query.Has("watch") && !query.Has("dryRun")
}

// requested returns the Lease that a create or an update sends. For any other request it is empty.
func (l leaseTransport) requested(request *http.Request) *coordinationv1.Lease {
	if request.GetBody == nil || request.Method != http.MethodPost && request.Method != http.MethodPut {
		return &coordinationv1.Lease{}
	}
	copied, err := request.GetBody()
	if err != nil {
		return &coordinationv1.Lease{}
	}
	defer copied.Close() //nolint:errcheck // it is only read
	body, _ := io.ReadAll(copied)
	return l.decode(body)
}

// decode returns an empty Lease, which proves nothing, for a body that is not one.
func (l leaseTransport) decode(body []byte) *coordinationv1.Lease {
	obj, _, err := l.decoder.Decode(body, nil, nil)
	if lease, ok := obj.(*coordinationv1.Lease); ok && err == nil {
		return lease
	}
	return &coordinationv1.Lease{}
}

// ageOf returns how old a Lease is at least. Both times are the server's, in whole seconds. A Lease
// can be new though this process did not create it: its creator may have released it at once.
func ageOf(lease *coordinationv1.Lease, response *http.Response) time.Duration {
	now, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil || response.StatusCode == http.StatusCreated {
		return 0
	}
	return max(0, now.Sub(lease.CreationTimestamp.Time)-time.Second)
}
