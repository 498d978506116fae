package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/internal/testing/fixture"
)

var (
	chaosSeed       = flag.Uint64("chaos.seed", 1, "Seed of the chaos test's choices. Zero picks one.")
	chaosOperations = flag.Int("chaos.operations", 500, "Operations that the backend must complete. A tenth as many faults are injected, or more.")
	chaosLimit      = flag.Duration("chaos.limit", 10*time.Minute, "Time in which those must be reached.")
)

const (
	chaosVolumes, chaosNodes = 200, 20
	chaosControllers         = "attachdetach,garbagecollector"
)

// chaos is one run. The seed fixes its choices, but not the timing of real processes.
type chaos struct {
	*site
	manager   *process
	processes []*slot
	machines  [chaosNodes]machine
	wishes    [chaosVolumes]wish

	mu                 sync.Mutex
	random             *rand.Rand
	faults, operations map[string]int
}

func (c *chaos) intN(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

func (c *chaos) count(counts map[string]int, what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts[what]++
}

func (c *chaos) total(counts map[string]int) (sum int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := range maps.Values(counts) {
		sum += n
	}
	return sum
}

// background runs f until the returned function is called, or the test ends.
func background(t testing.TB, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestChaos(t *testing.T) {
	seed := *chaosSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("seed %d", seed)
	p := startPlane(t)
	c := &chaos{site: p.newSite(t), random: rand.New(rand.NewPCG(seed, 0)), faults: map[string]int{}, operations: map[string]int{}}
	inParallel(t, chaosVolumes, func(i int) { fixture.BoundClaim(p.admin, fmt.Sprint("v", i)) })
	if !p.old {
		p.addClass("class0")
		p.addClass("class1")
	}
	for i := range c.machines {
		c.boot(i)
	}
	c.manager = p.startControllers(chaosControllers)
	c.startProcesses()
	c.watchClaims()

	start := time.Now()
	enough := func() bool {
		return c.total(c.operations) >= *chaosOperations && c.total(c.faults) >= *chaosOperations/10
	}
	// The truth is checked after every round, since later operations can hide what a fault has left.
	for round := 0; (round == 0 || !enough()) && time.Since(start) < *chaosLimit && !t.Failed(); round++ {
		c.setFaults(true)
		stopUsers := background(t, c.users)
		c.strike(round)
		stopUsers()
		c.setFaults(false)
		calm := time.Now()
		assert.Empty(t, c.settle())
		t.Logf("%v: %d operations, %d faults; settled in %v",
			time.Since(start).Round(time.Second), c.total(c.operations), c.total(c.faults), time.Since(calm).Round(time.Second))
	}
	assert.True(t, enough(), "too few operations or faults")
	c.mu.Lock()
	defer c.mu.Unlock()
	t.Logf("operations: %v\nfaults: %v", c.operations, c.faults)
}

// settle waits until the backend and the API agree, and returns the differences if they do not.
// The wait is shorter than the sidecars' resync, which would make up for an event that they dropped.
func (c *chaos) settle() []string {
	// Kubernetes' controller waits for up to two minutes after an error. A restart mostly spares us that.
	c.supervise(5 * time.Second)
	c.manager.kill()
	c.manager = c.startControllers(chaosControllers)
	differences := c.differences()
	for start := time.Now(); len(differences) > 0 && time.Since(start) < 6*time.Minute && !c.t.Failed(); differences = c.differences() {
		c.supervise(time.Second)
	}
	return differences
}
