package resize_test

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

// A site is a cluster with the 1Gi PVC "v", and a backend, on a fake clock.
type site struct {
	t      *testing.T
	api    *fakeapi.Server
	admin  kubernetes.Interface
	pvcs   typedcorev1.PersistentVolumeClaimInterface
	pvs    typedcorev1.PersistentVolumeInterface
	pods   typedcorev1.PodInterface
	logged func() []string

	mu      sync.Mutex
	calls   []string // such as "v 2Gi" and "v gold"
	refusal error
}

func onSite(t *testing.T, name string, play func(*testing.T, *site)) {
	t.Run(name, func(t *testing.T) {
		logged := fixture.QuietErrors(t)
		synctest.Test(t, func(t *testing.T) {
			s := &site{t: t, api: fakeapi.New(), logged: logged}
			class := storagev1.SchemeGroupVersion.WithKind("VolumeAttributesClass")
			fixture.Check(s.api.Define(fakeapi.Kind{GroupVersionKind: class}))
			// Resyncs keep the clock going, so a test that waits for ever is no deadlock.
			defer time.AfterFunc(24*time.Hour, func() { panic("the test is still waiting") }).Stop()
			s.admin = s.api.Client()
			core := s.admin.CoreV1()
			s.pvcs, s.pvs = core.PersistentVolumeClaims(fixture.Namespace), core.PersistentVolumes()
			s.pods = core.Pods(fixture.Namespace)
			fixture.BoundPVC(s.admin, "v")
			play(t, s)
		})
	})
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// edit patches the PVC "v", and lets the controllers act.
func (s *site) edit(patch string) {
	fixture.Patch(s.pvcs, "v", patch)
	synctest.Wait()
}

func (s *site) addClass(name string) {
	fixture.Check(s.api.Add(&storagev1.VolumeAttributesClass{
		ObjectMeta: fixture.Named(name),
		DriverName: fixture.Driver,
		Parameters: map[string]string{"tier": name},
	}))
	synctest.Wait()
}

func (s *site) resizeState() hazards.ResizeState {
	synctest.Wait()
	return hazards.ResizeStateOf(fixture.Get(s.pvcs, "v"), fixture.Get(s.pvs, "v"))
}

func (s *site) eventReasons() (reasons []string) {
	synctest.Wait()
	events := fixture.Must(s.admin.CoreV1().Events(fixture.Namespace).List(s.t.Context(), metav1.ListOptions{}))
	for _, event := range events.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

// refuse sets the backend's response to every call.
func (s *site) refuse(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = err
}

func (s *site) call(r resize.Request, target string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, r.Volume.CSI.VolumeHandle+" "+target)
	return s.refusal
}

// take empties a list that a controller adds to, and returns what it had.
func (s *site) take(list *[]string) []string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := *list
	*list = nil
	return taken
}

// A replica is a Controller that has not been started, and its connection to the site.
type replica struct {
	resize.Controller
	site   *site
	config *rest.Config

	requests []string // without those for Events and the Lease, such as "PATCH persistentvolumes"
	watches  []string // the resources
	// refused has the HTTP status of each request for a resource, and slow how long the server takes over one.
	refused map[string]int
	slow    map[string]time.Duration
}

func (s *site) replica() *replica {
	r := &replica{site: s, config: s.api.Config(), refused: map[string]int{}, slow: map[string]time.Duration{}}
	r.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return wire{r, next} })
	r.Controller = resize.Controller{
		Driver:        fixture.Driver,
		Client:        kubernetes.NewForConfigOrDie(r.config),
		SingleReplica: true,
		Expand: func(_ context.Context, request resize.Request) (int64, bool, error) {
			size := resource.NewQuantity(request.RequiredBytes, resource.BinarySI)
			return request.RequiredBytes, false, s.call(request, size.String())
		},
		Modify: func(_ context.Context, request resize.Request) error {
			return s.call(request, request.Parameters["tier"])
		},
	}
	return r
}

func (r *replica) elected() *replica {
	r.SingleReplica = false
	r.Term = fixture.Must(preconditions.Elect(r.config, preconditions.Election{Name: "leader", Namespace: "default"}))
	return r
}

// start runs the controller until stop is called or the test ends. It returns a second later.
func (r *replica) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.site.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.site.t, r.Run(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.site.t.Cleanup(stop)
	wait(time.Second)
	r.site.take(&r.requests)
	return stop
}

// A wire is a replica's transport. Like net/http's, it tells a trace when a request is sent and answered.
type wire struct {
	*replica
	next http.RoundTripper
}

func (w wire) RoundTrip(request *http.Request) (*http.Response, error) {
	_, path, _ := strings.Cut(request.URL.Path, "/v1/")
	kind, _, _ := strings.Cut(strings.TrimPrefix(path, "namespaces/default/"), "/")
	w.site.mu.Lock()
	status, delay := w.refused[kind], w.slow[kind]
	if request.URL.Query().Has("watch") {
		w.watches = append(w.watches, kind)
	} else if kind != "leases" && kind != "events" {
		w.requests = append(w.requests, request.Method+" "+kind)
	}
	w.site.mu.Unlock()
	if trace := httptrace.ContextClientTrace(request.Context()); trace != nil && trace.GetConn != nil {
		trace.GetConn("")
		defer trace.GotFirstResponseByte()
	}
	time.Sleep(delay)
	if status != 0 {
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
	return w.next.RoundTrip(request)
}

// gceDisks is a Migration, under which a GCE disk is the driver's volume of the same name.
type gceDisks struct{}

func (gceDisks) Translate(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv = pv.DeepCopy()
	pv.Spec.PersistentVolumeSource = fixture.VolumeSpec(pv.Spec.GCEPersistentDisk.PDName).PersistentVolumeSource
	return pv, nil
}

func onGCEDisk(pv *corev1.PersistentVolume) {
	disk := &corev1.GCEPersistentDiskVolumeSource{PDName: "disk"}
	pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{GCEPersistentDisk: disk}
}
