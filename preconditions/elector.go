package preconditions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/csistate/csistate/internal/csi"
)

// An Election names a Lease and the times of its elector. Only Name is required.
type Election struct {
	// Name gets a '-' for each character that is not a letter or a digit, as in the upstream sidecars.
	// external-attacher's is "external-attacher-leader-" and the driver's name.
	Name string
	// Namespace defaults to $POD_NAMESPACE, to that of the Pod's service account, and then to "default".
	Namespace string
	// These are client-go's. They default to 15, 10 and 5 seconds.
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
	// Identity is the Lease's holderIdentity, changed as Name is. The upstream sidecars use the host name, which
	// other programs may look for. The default is unique to this process.
	Identity string
	// Labels are put on the Lease by the process that holds it.
	Labels map[string]string
	// WatchDog, if set, is given the elector, for a liveness probe.
	WatchDog *leaderelection.HealthzAdaptor
}

// Elect returns a Term with an elector of its own, for a controller's Run or for [Term.Lead]. The elector
// is a candidate while any of those is running, and gives the Lease up once the last has finished its
// work. It has a client of its own, so that a backlog in another's rate limiter cannot delay a renewal.
//
// RBAC: get, create and update on leases.
func Elect(config *rest.Config, e Election) (*Term, error) {
	if config == nil {
		return nil, errors.New("elect a leader: the config is nil")
	}
	t := &Term{}
	config = rest.CopyConfig(config)
	config.Wrap(t.Wrap)
	elector, err := newElector(config, e)
	if err != nil {
		return nil, fmt.Errorf("elect a leader: %w", err)
	}
	t.elector = elector
	return t, nil
}

// An elector runs client-go's for as long as any controller needs it.
type elector struct {
	*leaderelection.LeaderElector
	lock resourcelock.Interface

	mu      sync.Mutex
	members int
	resign  context.CancelFunc
	running sync.WaitGroup
}

// newElector makes no request. It changes config.
func newElector(config *rest.Config, e Election) (*elector, error) {
	lease := metav1.ObjectMeta{Name: strings.ToLower(csi.Sanitize(e.Name)), Namespace: namespace(e.Namespace)}
	if problems := validation.IsDNS1123Subdomain(lease.Name); len(problems) > 0 {
		return nil, fmt.Errorf("the Lease's name %q: %s", lease.Name, strings.Join(problems, "; "))
	}
	if problems := validation.IsDNS1123Label(lease.Namespace); len(problems) > 0 {
		return nil, fmt.Errorf("the namespace %q: %s", lease.Namespace, strings.Join(problems, "; "))
	}
	if err := metav1validation.ValidateLabels(e.Labels, field.NewPath("labels")).ToAggregate(); err != nil {
		return nil, err
	}
	duration, renewDeadline := cmp.Or(e.LeaseDuration, 15*time.Second), cmp.Or(e.RenewDeadline, 10*time.Second)
	if duration < time.Second { // a Lease counts whole seconds
		return nil, fmt.Errorf("LeaseDuration must be a second or more, not %v", duration)
	}
	config.RateLimiter = nil
	config.QPS = -1
	config.Timeout = max(renewDeadline/2, time.Second) // one request that hangs does not lose the Lease
	client, err := typedcoordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// A restarted container keeps its host name, and two Pods on the host's network share one.
	host, _ := os.Hostname()
	lock := &resourcelock.LeaseLock{LeaseMeta: lease, Client: client, Labels: maps.Clone(e.Labels)}
	lock.LockConfig.Identity = fmt.Sprintf("%s_%d_%s", host, os.Getpid(), uuid.NewUUID())
	if e.Identity != "" {
		lock.LockConfig.Identity = csi.Sanitize(e.Identity)
	}

	candidate, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          lease.Name,
		Lock:          lock,
		LeaseDuration: duration,
		RenewDeadline: renewDeadline,
		RetryPeriod:   cmp.Or(e.RetryPeriod, 5*time.Second),
		// The Term says when to work.
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return nil, err
	}
	if e.WatchDog != nil {
		e.WatchDog.SetLeaderElection(candidate)
	}
	return &elector{LeaderElector: candidate, lock: lock}, nil
}

func namespace(given string) string {
	own, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	return cmp.Or(given, os.Getenv("POD_NAMESPACE"), strings.TrimSpace(string(own)), metav1.NamespaceDefault)
}

// join keeps the elector running until leave is called, even if ctx ends or the Lease is lost. The last
// to leave releases the Lease.
func (e *elector) join(ctx context.Context) (leave func()) {
	ctx = context.WithoutCancel(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.members++
	if e.members == 1 {
		electing, resign := context.WithCancel(ctx)
		e.resign = resign
		e.running.Go(func() {
			for electing.Err() == nil {
				e.Run(electing)
			}
		})
	}
	return func() { e.leave(ctx) }
}

func (e *elector) leave(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.members--
	if e.members > 0 {
		return
	}
	e.resign()
	e.running.Wait()
	if err := e.release(ctx); err != nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Cannot release the Lease", "lease", e.lock.Describe())
	}
}

// release lets a standby take over at once. The elector's own ReleaseOnCancel also does so when a renewal
// fails, while work may still be running.
func (e *elector) release(ctx context.Context) error {
	if !e.IsLeader() {
		return nil
	}
	record, _, err := e.lock.Get(ctx)
	if err != nil || record.HolderIdentity != e.lock.Identity() {
		return err
	}
	record.HolderIdentity = ""
	record.LeaseDurationSeconds = 1
	return e.lock.Update(ctx, *record)
}
