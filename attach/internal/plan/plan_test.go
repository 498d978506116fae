package plan

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/preconditions"
)

var (
	errDriver = errors.New("the driver failed")
	errCache  = errors.New("the cache lacks it")
	now       = time.Now()
)

type row struct {
	why    string
	facts  Facts
	memory Memory
	want   Plan
}

// check compares plans. An error matches if it wraps the wanted one, and Idle is left out.
func check(t *testing.T, rows []row) {
	for _, row := range rows {
		row.facts.Now = now
		got := Next(&row.facts, &row.memory)
		assert.ErrorIs(t, got.Err, row.want.Err, row.why)
		got.Err, got.Idle = row.want.Err, ""
		assert.Equal(t, row.want, got, row.why)
	}
}

func uncertain(nodeIDs ...string) Object {
	return Object{UID: "uid", Finalizer: true, NodeIDs: nodeIDs}
}

func attached(nodeIDs ...string) Object {
	return Object{UID: "uid", Finalizer: true, Attached: true, NodeIDs: nodeIDs}
}

func terminating(nodeIDs ...string) Object {
	return Object{UID: "uid", Finalizer: true, Terminating: true, NodeIDs: nodeIDs}
}

func onM1(n node) Memory {
	n.id = "m1"
	return Memory{nodes: []*node{&n}}
}

func tried(outcomes map[string]error) Progress { return Progress{Unpublished: outcomes} }

func TestAWantedObject(t *testing.T) {
	publish := func(nodeID string, reason Reason) Plan {
		return Plan{Step: Step{Action: Publish, Reason: reason, NodeID: nodeID}}
	}
	fresh := Object{UID: "uid"}
	check(t, []row{
		{why: "a new one", facts: Facts{Object: fresh, NodeID: "m1"}, want: publish("m1", Wanted)},
		{
			why:   "a retry goes to the present ID",
			facts: Facts{Object: uncertain("m1"), NodeID: "m2"},
			want:  publish("m2", Wanted),
		},
		{why: "no PV", facts: Facts{Object: fresh, NodeID: "m1", PublishErr: errCache}, want: recordError(errCache)},
		{
			why:   "a terminating PV",
			facts: Facts{Object: fresh, NodeID: "m1", AttachErr: errCache},
			want:  recordError(errCache),
		},
		{why: "no registration", facts: Facts{Object: fresh, NodeErr: errCache}, want: recordError(errCache)},
		{
			why:   "a driver without the call",
			facts: Facts{Object: fresh, NoCalls: true},
			want:  Plan{Step: Step{Action: MarkAttached, Reason: Wanted}},
		},
		{why: "attached", facts: Facts{Object: attached("m1"), NodeID: "m1"}},
		{why: "a new ID is no request to detach", facts: Facts{Object: attached("m1"), NodeID: "m2"}},
		{
			why:   "nor is a removed finalizer",
			facts: Facts{Object: Object{UID: "uid", Attached: true, NodeIDs: []string{"m1"}}, NodeID: "m1"},
		},
		{
			why:    "nor is a refusal, even if it was never attached",
			facts:  Facts{Object: uncertain("m1", "m2"), NodeID: "m2", Done: Progress{Attach: true, Err: errDriver}},
			memory: onM1(node{reason: RollBack}),
			want:   Plan{Err: errDriver},
		},
		{
			why:    "a follow-up is due",
			facts:  Facts{Object: attached("m1"), NodeID: "m1", AttachErr: errCache},
			memory: Memory{republish: repeats{now}},
			want:   Plan{Step: Step{Action: Publish, Reason: Wanted, NodeID: "m1", FollowUp: true}},
		},
		{
			why:    "no follow-up goes to another ID",
			facts:  Facts{Object: attached("m1"), NodeID: "m2"},
			memory: Memory{republish: repeats{now}},
		},
		{
			why:   "forced",
			facts: Facts{Object: attached("m1"), NodeID: "m2", ForcePublish: true},
			want:  publish("m2", Forced),
		},
		{
			why:    "it comes before its predecessor's rollback",
			facts:  Facts{Object: fresh, NodeID: "m2"},
			memory: onM1(node{reason: Vanished}),
			want:   publish("m2", Wanted),
		},
	})
}

func TestATerminatingObject(t *testing.T) {
	done := Step{Action: MarkDetached, Reason: Terminating}
	presentDone := tried(map[string]error{"m3": nil})
	check(t, []row{
		{
			why:   "the present ID comes first",
			facts: Facts{Object: terminating("m1"), NodeID: "m2"},
			want:  unpublish("m2", Terminating),
		},
		{
			why:   "without one, the recorded ID does",
			facts: Facts{Object: terminating("m1", "m2"), NodeErr: errCache},
			want:  unpublish("m2", Terminating),
		},
		{why: "no ID at all", facts: Facts{Object: terminating(), NodeErr: errCache}, want: recordError(errCache)},
		{
			why:   "no handle, or no call",
			facts: Facts{Object: terminating("m1"), NodeID: "m1", UnpublishErr: errCache},
			want:  recordError(errCache),
		},
		{
			why:   "the unpublish succeeded",
			facts: Facts{Object: terminating("m3"), NodeID: "m3", Done: presentDone},
			want:  Plan{Step: done},
		},
		{
			why:   "the unpublish failed",
			facts: Facts{Object: terminating("m1"), NodeID: "m2", Done: tried(map[string]error{"m2": errDriver})},
			want:  recordError(errDriver),
		},
		{
			why:   "a failure is recorded once",
			facts: Facts{Object: terminating("m1"), NodeID: "m1", Done: Progress{Detach: true, Err: errDriver}},
			want:  Plan{Err: errDriver},
		},
		{
			why:    "the newest earlier ID gets what is left of 30 seconds",
			facts:  Facts{Object: terminating("m1", "m2"), NodeID: "m3", Done: presentDone},
			memory: Memory{earlierIDsTook: 10 * time.Second},
			want:   Plan{Step: unpublish("m2", Terminating).Step, Limit: 20 * time.Second},
		},
		{
			why:    "after those, the others are left for later",
			facts:  Facts{Object: terminating("m1", "m2"), NodeID: "m3", Done: presentDone},
			memory: Memory{earlierIDsTook: 30 * time.Second},
			want:   Plan{Step: done, Later: []string{"m2", "m1"}},
		},
		{
			why: "so is one that fails",
			facts: Facts{
				Object: terminating("m1"), NodeID: "m2", Done: tried(map[string]error{"m2": nil, "m1": errDriver}),
			},
			want: Plan{Step: done, Later: []string{"m1"}},
		},
		{
			why:   "another VolumeAttachment wants the ID",
			facts: Facts{Object: terminating("m1"), NodeID: "m1", Others: Others{WantedOn: []string{"m1"}}},
			want:  Plan{Step: done, GiveUp: []string{"m1"}},
		},
	})
}

func TestLeftovers(t *testing.T) {
	leftover := func(reason Reason) Plan {
		return Plan{Step: Step{Action: Unpublish, Reason: reason, NodeID: "m1", Leftover: true}}
	}
	followUp := leftover(Terminating)
	followUp.FollowUp, followUp.Repeat, followUp.Limit = true, true, 30*time.Second
	givenUp := Plan{GiveUp: []string{"m1"}}
	held := Object{UID: "uid", Terminating: true, Held: true, Attached: true, NodeIDs: []string{"m1"}}
	elsewhere := Facts{Others: Others{Attached: true}}
	check(t, []row{
		{why: "nothing is known"},
		{why: "an operator's removal", facts: Facts{Object: held}, memory: Memory{ended: "uid", outcome: leftAttached}},
		{
			why:    "our own removal",
			facts:  Facts{Object: held},
			memory: Memory{ended: "uid", outcome: detached},
			want:   Plan{Step: Step{Action: MarkDetached, Reason: Terminating}},
		},
		{why: "never reported", memory: onM1(node{reason: RollBack}), want: leftover(RollBack)},
		{why: "perhaps reported", memory: onM1(node{unconfirmed: "uid"})},
		{why: "a racing delete", facts: elsewhere, memory: onM1(node{reason: Vanished}), want: leftover(Vanished)},
		{why: "no retry then", facts: elsewhere, memory: onM1(node{reason: RollBack, failures: 1}), want: givenUp},
		{why: "no earlier ID while attached", facts: elsewhere, memory: onM1(node{reason: Terminating}), want: givenUp},
		{why: "ten failures", memory: onM1(node{reason: RollBack, failures: 10}), want: givenUp},
		{why: "no handle", facts: Facts{UnpublishErr: errCache}, memory: onM1(node{reason: Vanished}), want: givenUp},
		{why: "a follow-up is due", memory: onM1(node{repeats: repeats{now}, repeatFor: Terminating}), want: followUp},
		{why: "no follow-up while attached", facts: elsewhere, memory: onM1(node{repeats: repeats{now}})},
	})
}

func TestAForcedUnpublish(t *testing.T) {
	last := &Object{UID: "old", NodeIDs: []string{"m1"}}
	refused := Plan{Err: preconditions.ErrSuperseded}
	check(t, []row{
		{why: "the object is gone", facts: Facts{ForceUnpublish: last}, want: unpublish("m1", Forced)},
		{why: "an object is wanted", facts: Facts{ForceUnpublish: last, Object: Object{UID: "uid"}}, want: refused},
		{
			why:   "another VolumeAttachment wants the ID",
			facts: Facts{ForceUnpublish: last, Others: Others{WantedOn: []string{"m1"}}},
			want:  refused,
		},
	})
}
