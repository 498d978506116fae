// Command examples plays five CSI races on an in-memory API server, first with hand-written code
// and then with csistate. The explorer finds each losing schedule; none is scripted.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A race is one scenario in two versions, which differ only in the call of one function.
type race struct {
	title, function string
	// harm is the violation that the hand-written version must end in.
	harm string
	// setup builds the version that uses csistate if guarded is true, and otherwise the hand-written one.
	setup func(api *fakeapi.Server, guarded bool) (world, error)
}

// A world is what the explorer plays, and a function that reads its state back from the server.
type world struct {
	explore.World
	describe func() (string, error)
}

// The harm that each race does.
const (
	registrationLost = "the registration is gone"
	diskLeaked       = "the disk is attached with no record"
	diskMissing      = "a Pod has started on a disk that is not there"
	expandedTwice    = "a finished PVC was expanded again"
	neverDetached    = "the disk of a deleted Pod stays attached"
)

func races() []race {
	return []race{
		{
			title:    "A driver registers on a CSINode that is about to be garbage collected",
			function: "csinode.EnsureCSINodeOwned",
			harm:     registrationLost,
			setup:    registration,
		},
		{
			title:    "A delete races a finalizer",
			function: "attach.DeleteVAWithRV",
			harm:     diskLeaked,
			setup:    deletion,
		},
		{
			title:    `A failed detach is taken for "still attached"`,
			function: "attach.MarkUncertainOnDetachError",
			harm:     diskMissing,
			setup:    failedDetach,
		},
		{
			title:    "A stale PVC is resized twice",
			function: "resize.PatchPVCStatusWithRV",
			harm:     expandedTwice,
			setup:    staleResize,
		},
		{
			title:    "A new leader drops a release that was under way",
			function: "claims.ReapOnStart",
			harm:     neverDetached,
			setup:    droppedRelease,
		},
	}
}

func main() {
	for i, r := range races() {
		fmt.Printf("%d. %s\n", i+1, r.title)
		if err := r.play(context.Background(), os.Stdout, 2); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL:", err)
			os.Exit(1)
		}
	}
}

func (r race) scenario(guarded bool, faults int) explore.Scenario {
	return explore.Scenario{
		Faults:  faults,
		Kinds:   explore.Crash | explore.Fail | explore.LoseReply | explore.StaleRead,
		Workers: runtime.GOMAXPROCS(0),
		Setup: func(api *fakeapi.Server) (explore.World, error) {
			w, err := r.setup(api, guarded)
			return w.World, err
		},
	}
}

// replay plays one schedule, and returns the state that it ends in.
func (r race) replay(ctx context.Context, guarded bool, faults int, token string) (string, error) {
	var played world
	scenario := r.scenario(guarded, faults)
	scenario.Setup = func(api *fakeapi.Server) (_ explore.World, err error) {
		played, err = r.setup(api, guarded)
		return played.World, err
	}
	outcome := explore.Replay(ctx, scenario, token)
	if outcome != nil && !errors.Is(outcome, explore.ErrViolated) {
		return "", outcome
	}
	state, err := played.describe()
	return state, cmp.Or(err, outcome)
}

// play returns an error unless the hand-written version loses and the guarded one holds.
func (r race) play(ctx context.Context, out io.Writer, faults int) error {
	var loss *explore.Failure
	_, err := explore.Run(ctx, r.scenario(false, faults))
	if !errors.Is(err, explore.ErrViolated) || !errors.As(err, &loss) {
		return errors.Join(errors.New("the hand-written version did not lose"), err)
	}
	if !strings.Contains(loss.Err.Error(), r.harm) {
		return fmt.Errorf("the hand-written version did not end in %q: %w", r.harm, err)
	}
	text := "   Hand-written: LOST, " + loss.Err.Error() + "\n"
	for i, step := range loss.Trace {
		text += fmt.Sprintf("     %2d. %s\n", i+1, step)
	}
	endState, err := r.replay(ctx, false, faults, loss.Token)
	if !errors.Is(err, explore.ErrViolated) {
		return errors.Join(errors.New("the losing schedule did not replay"), err)
	}
	text += "      End state: " + endState + "\n"

	result, err := explore.Run(ctx, r.scenario(true, faults))
	if err == nil {
		endState, err = r.replay(ctx, true, faults, "s")
	}
	if err != nil {
		return fmt.Errorf("%s lost: %w", r.function, err)
	}
	text += fmt.Sprintf("   With %s: %v, with up to %d faults\n", r.function, result, faults)
	_, err = fmt.Fprintf(out, "%s      End state without faults: %s\n\n", text, endState)
	return err
}

// unless returns an error with this text if ok is false.
func unless(ok bool, text string) error {
	if ok {
		return nil
	}
	return errors.New(text)
}
