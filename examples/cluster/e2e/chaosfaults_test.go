package e2e

import (
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

const callTimeout = 2 * time.Second

// A slot is a program that is started again whenever it exits.
type slot struct {
	*process
	name, lease string
	flags       []string
	thaw        time.Time
}

func (c *chaos) startProcesses() {
	add := func(name, lease string, flags ...string) {
		flags = slices.Concat(elected, flags, []string{"--timeout=" + callTimeout.String()})
		c.processes = append(c.processes, &slot{process: c.run(name, flags...), name: name, lease: lease, flags: flags})
	}
	add("driver", "claims", "--claims-namespace=default", "--node-expansion")
	for range 2 {
		add("attacher", "external-attacher-leader", "--reconcile-sync=3s")
		add("resizer", "external-resizer")
	}
}

// supervise lets time pass, and meanwhile thaws and restarts processes.
func (c *chaos) supervise(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for _, s := range c.processes {
			if !s.running() {
				if code := s.ProcessState.ExitCode(); code > 1 {
					c.t.Errorf("the %s exited with %d", s.name, code)
				}
				s.process = c.run(s.name, s.flags...)
			} else if !s.thaw.IsZero() && time.Now().After(s.thaw) {
				s.signal(syscall.SIGCONT)
				s.thaw = time.Time{}
			}
		}
	}
}

// strike injects each of the large faults once, in a random order.
func (c *chaos) strike(round int) {
	hit := func(name string, freeze bool) func() {
		return func() {
			var leader *slot
			for start := time.Now(); leader == nil && time.Since(start) < time.Minute; c.supervise(100 * time.Millisecond) {
				if i := slices.IndexFunc(c.processes, func(s *slot) bool { return s.name == name && s.thaw.IsZero() && c.leads(s.process, s.lease) }); i >= 0 {
					leader = c.processes[i]
				}
			}
			switch {
			case leader == nil:
				c.t.Errorf("no %s has led for a minute", name)
			case freeze:
				leader.signal(syscall.SIGSTOP)
				leader.thaw = time.Now().Add(time.Duration(3+c.intN(7)) * time.Second) // often past its Lease
				c.count(c.faults, name+" frozen")
			default:
				leader.kill()
				c.count(c.faults, name+" killed")
			}
		}
	}
	recreate := func() { c.boot(c.intN(chaosNodes)); c.count(c.faults, "Node recreated") }
	strikes := []func(){hit("attacher", false), hit("attacher", true), hit("resizer", false), hit("resizer", true), hit("driver", false), recreate, recreate}
	if round%2 == 0 {
		strikes = append(strikes, func() { c.restartAPIServer(); c.count(c.faults, "API server restarted") })
	}
	for len(strikes) > 0 {
		c.supervise(5 * time.Second)
		i := c.intN(len(strikes))
		strikes[i]()
		strikes = slices.Delete(strikes, i, i+1)
	}
}

// setFaults turns the small faults of the proxies and the backend on or off.
func (c *chaos) setFaults(on bool) {
	happens := func(fault string, oneIn int) bool {
		if !on || c.intN(oneIn) > 0 {
			return false
		}
		c.count(c.faults, fault)
		return true
	}
	for _, proxy := range c.proxies {
		proxy.setTamper(func(watch bool) bool {
			what, drops := "reply", 200
			if watch {
				what, drops = "watch event", 3000
			}
			if happens(what+" delayed", 200) {
				time.Sleep(time.Duration(c.intN(1000)) * time.Millisecond)
			}
			return happens(what+" dropped", drops)
		})
	}
	c.array.SetHook(func(call backend.Call, apply func()) error {
		if happens("call failed", 60) {
			return status.Error([]codes.Code{codes.Internal, codes.Unavailable, codes.NotFound}[c.intN(3)], "injected")
		}
		if happens("call timed out", 100) {
			time.Sleep(callTimeout + 200*time.Millisecond)
		}
		c.checkCall(call)
		before := c.array.Volume(call.Volume)
		if apply(); changes(call, before) {
			c.count(c.operations, call.Op)
		}
		if happens("call's reply lost", 60) {
			return status.Error(codes.Unavailable, "injected")
		}
		return nil
	})
}

// changes reports whether a call does something, and is not an idempotent repeat.
func changes(call backend.Call, before backend.Volume) bool {
	published := slices.Contains(before.NodeIDs, call.NodeID)
	return call.Op == backend.Publish && !published || call.Op == backend.Unpublish && published ||
		call.Op == backend.Expand && call.Size > before.Size || call.Op == backend.Modify && call.Parameters["tier"] != before.Parameters["tier"]
}

// checkCall fails the test for a call that is about to harm a workload.
func (c *chaos) checkCall(call backend.Call) {
	on := c.array.Volume(call.Volume).NodeIDs
	if call.Op == backend.Publish && len(on) > 0 && on[0] != call.NodeID {
		c.t.Errorf("%s is published to %s while it is on %v", call.Volume, call.NodeID, on)
	}
	if call.Op == backend.Unpublish {
		va, err := fixture.Live(c.t.Context(), c.admin.StorageV1().VolumeAttachments())(attach.Name(fixture.Driver, call.Volume, nodeOf(call.NodeID)))
		if err == nil && attach.StateOf(va) == attach.Attached && attach.RecordedNodeID(va) == call.NodeID {
			c.t.Errorf("%s is unpublished from %s while it is attached there", call.Volume, call.NodeID)
		}
	}
}
