package explore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// randomScenario has a few actors run random programs over two ConfigMaps and one number in memory.
// Each step depends on what its actor has read. Every state that is reached goes into seen.
func randomScenario(seed uint64, described bool, seen map[string]bool) explore.Scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	shape := [][2]int{{2, 2}, {3, 1}, {4, 1}, {2, 3}}[seed%4] // actors, and steps for each
	programs := make([][]int, shape[0])
	for i := range programs {
		for range shape[1] {
			programs[i] = append(programs[i], random.IntN(14))
		}
	}
	faults := 0
	if seed%4 < 2 {
		faults = 1
	}
	return explore.Scenario{Faults: faults, Setup: func(api *fakeapi.Server) (w explore.World, _ error) {
		admin, memory := api.Client().CoreV1().ConfigMaps("default"), 0
		fixture.Must(admin.Create(context.Background(), &corev1.ConfigMap{ObjectMeta: fixture.Named("a")}, metav1.CreateOptions{}))
		for i, program := range programs {
			w.Actors = append(w.Actors, explore.Actor{Name: fmt.Sprint(i), Once: true, Run: func(ctx context.Context, c kubernetes.Interface) error {
				runProgram(ctx, c, program, i+1, &memory)
				return nil
			}})
		}
		note := func(kind string) []func() error {
			return []func() error{func() error {
				state := fmt.Sprint(kind, memory)
				for _, cm := range fixture.Must(admin.List(context.Background(), metav1.ListOptions{})).Items {
					state += fmt.Sprint(cm.Name, cm.Data)
				}
				seen[state] = true
				return nil
			}}
		}
		if w.Invariants, w.Goals = note("step"), note("end"); described {
			w.State = func() string { return fmt.Sprint(memory) }
		}
		return w, nil
	}}
}

func runProgram(ctx context.Context, c kubernetes.Interface, program []int, register int, memory *int) {
	configMaps := c.CoreV1().ConfigMaps("default")
	for _, op := range program {
		cm := &corev1.ConfigMap{ObjectMeta: fixture.Named("ab"[op%2:][:1]), Data: map[string]string{"v": fmt.Sprint(register)}}
		var err error
		switch op / 2 {
		case 0:
			if cm, err = fixture.Cached(ctx, configMaps)(cm.Name); err == nil {
				register += len(cm.Data)
			}
		case 1:
			var list *corev1.ConfigMapList
			if list, err = configMaps.List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err == nil {
				register += 2 * len(list.Items)
			}
		case 2:
			_, err = configMaps.Create(ctx, cm, metav1.CreateOptions{})
		case 3:
			_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		case 4:
			err = configMaps.Delete(ctx, cm.Name, metav1.DeleteOptions{})
		case 5:
			register, err = explore.Call(ctx, "add", func() (int, error) { *memory = (*memory + register) % 3; return *memory % 2, nil })
		default:
			err = explore.Step(ctx, "swap", func() error { register, *memory = *memory, register%3; return nil })
		}
		if err != nil {
			register += 5
		}
	}
}

func TestExplorePruningLosesNothing(t *testing.T) {
	var played, playedUnpruned int
	for seed := range uint64(48) {
		all := map[string]bool{}
		want, err := explore.RunUnpruned(t.Context(), randomScenario(seed, false, all))
		require.NoError(t, err)
		require.GreaterOrEqual(t, float64(want.Played), want.Schedules)
		for _, described := range []bool{false, true} {
			seen := map[string]bool{}
			got, err := explore.Run(t.Context(), randomScenario(seed, described, seen))
			require.NoError(t, err)
			assert.Equal(t, all, seen, "the states of seed %d", seed)
			assert.InDelta(t, want.Schedules, got.Schedules, 0, "the schedules of seed %d", seed)
			played, playedUnpruned = played+got.Played, playedUnpruned+want.Played
		}
	}
	assert.Less(t, played, playedUnpruned)
}

// Actors that have finished look alike but for their place. Only one order fails, whichever it is.
func TestExploreFindsEachOrderOfActorsThatLeaveNoTrace(t *testing.T) {
	for _, fatal := range []string{"0123", "3210", "2031", "1302"} {
		_, err := explore.Run(t.Context(), explore.Scenario{Setup: func(*fakeapi.Server) (explore.World, error) {
			matched := 0
			w := explore.World{State: func() string { return fmt.Sprint(matched) }, Goals: []func() error{func() error {
				if matched == len(fatal) {
					return errors.New("found")
				}
				return nil
			}}}
			for _, name := range "0123" {
				w.Actors = append(w.Actors, stepper(string(name), func() {
					if rune(fatal[matched]) == name {
						matched++
					}
				}))
			}
			return w, nil
		}})
		assert.ErrorContains(t, err, "found", fatal)
	}
}

func create(name string) explore.Actor {
	return explore.Actor{Name: name, Once: true, Run: func(_ context.Context, c kubernetes.Interface) error { fixture.Node(c, name); return nil }}
}

func exists(c kubernetes.Interface, name string) bool {
	return fixture.Get(c.CoreV1().Nodes(), name) != nil
}

// In each of these worlds one schedule fails, through memory that is easy to lose sight of.
func TestExploreSeesThroughMemory(t *testing.T) {
	for name, world := range map[string]func(admin kubernetes.Interface, bad *bool) explore.World{
		"a pass moves memory into a variable": func(_ kubernetes.Interface, bad *bool) explore.World {
			pending := false
			return explore.World{State: func() string { return fmt.Sprint(pending, *bad) }, Actors: []explore.Actor{create("x"), {
				Name: "a", Once: true, Runs: 2, Run: func(_ context.Context, c kubernetes.Interface) error {
					todo := pending
					pending = false
					if found := exists(c, "x"); todo {
						*bad = found
					} else {
						pending = !found
					}
					return nil
				},
			}}}
		},
		"an invariant remembers an order": func(admin kubernetes.Interface, bad *bool) explore.World {
			return explore.World{Actors: []explore.Actor{create("a"), create("b")}, Invariants: []func() error{func() error {
				*bad = *bad || exists(admin, "b") && !exists(admin, "a")
				return nil
			}}}
		},
		"a crash follows the last step": func(_ kubernetes.Interface, bad *bool) explore.World {
			published := false
			return explore.World{Actors: []explore.Actor{{Name: "a", OnCrash: func() { *bad = published }, Run: stepper("", func() { published = true }).Run}}}
		},
		"a step makes a request": func(_ kubernetes.Interface, bad *bool) explore.World {
			return explore.World{State: func() string { return fmt.Sprint(*bad) }, Actors: []explore.Actor{create("x"), {
				Name: "a", Once: true, Run: func(ctx context.Context, c kubernetes.Interface) error {
					return explore.Step(ctx, "look", func() error { *bad = !exists(c, "x"); return nil })
				},
			}}}
		},
	} {
		_, err := explore.Run(t.Context(), explore.Scenario{Faults: 1, Kinds: explore.Crash, Setup: func(api *fakeapi.Server) (explore.World, error) {
			bad := false
			w := world(api.Client(), &bad)
			w.Goals = never(&bad)
			return w, nil
		}})
		assert.ErrorIs(t, err, explore.ErrViolated, name)
	}
}
