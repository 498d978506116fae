package sidecar

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

type election struct {
	enabled             bool
	namespace           string
	lease, renew, retry time.Duration
}

func (e *election) addFlags() {
	flag.BoolVar(&e.enabled, "leader-election", false, "Work only while this process is the leader.")
	flag.StringVar(&e.namespace, "leader-election-namespace", "", "Namespace of the Lease. The default is the Pod's.")
	flag.DurationVar(&e.lease, "leader-election-lease-duration", 15*time.Second,
		"How long the others wait before they take over.")
	flag.DurationVar(&e.renew, "leader-election-renew-deadline", 10*time.Second,
		"How long the leader tries to renew before it gives up.")
	flag.DurationVar(&e.retry, "leader-election-retry-period", 5*time.Second, "Time between tries.")
}

func (e *election) leaseNamespace() string {
	if e.namespace != "" {
		return e.namespace
	}
	if own, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace"); err == nil {
		return strings.TrimSpace(string(own))
	}
	return "default"
}

// Lead calls work once this process holds the Lease, and gives the Lease up only after work has
// returned. Losing the Lease ends work's context and is an error.
func (o *Options) Lead(ctx context.Context, lease string, work func(context.Context)) error {
	if !o.election.enabled {
		work(ctx)
		return nil
	}
	lock, err := o.newLock(lease)
	if err != nil {
		return err
	}
	terms := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          lock,
		LeaseDuration: o.election.lease,
		RenewDeadline: o.election.renew,
		RetryPeriod:   o.election.retry,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { terms <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	campaign, resign := context.WithCancel(ctx)
	var electing sync.WaitGroup
	electing.Go(func() { elector.Run(campaign) })
	select {
	case term := <-terms:
		work(term)
	case <-ctx.Done():
	}
	resign()
	electing.Wait()
	if ctx.Err() == nil {
		return errors.New("the Lease was lost")
	}
	return release(context.WithoutCancel(ctx), lock)
}

// newLock returns the lock on a Lease. Its client reports to o.Term, and has a rate limit of its own, so
// that a backlog of work cannot delay a renewal.
func (o *Options) newLock(lease string) (resourcelock.Interface, error) {
	config, err := o.Config()
	if err != nil {
		return nil, err
	}
	config.Wrap(o.Term.Wrap)
	client, err := typedcoordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// A restarted container keeps its host name, and must not inherit the old process's Lease.
	host, _ := os.Hostname()
	identity := fmt.Sprintf("%s_%d_%s", host, os.Getpid(), uuid.NewUUID())
	name := strings.ToLower(strings.ReplaceAll(lease, ".", "-"))
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.election.leaseNamespace(), Name: name},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}, nil
}

// release lets a standby take over at once. The elector's own ReleaseOnCancel would do so while
// the work is still running.
func release(ctx context.Context, lock resourcelock.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	record, _, err := lock.Get(ctx)
	if err != nil || record.HolderIdentity != lock.Identity() {
		return err
	}
	record.HolderIdentity = ""
	record.LeaseDurationSeconds = 1
	return lock.Update(ctx, *record)
}
