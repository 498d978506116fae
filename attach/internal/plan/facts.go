// Package plan decides what an attacher does next for one VolumeAttachment name. It makes no request
// and reads no clock.
//
// [Next] is the decision. Its inputs are the [Facts] of the moment and the name's [Memory], which the
// caller tells of each object that it sees and each call that it makes.
package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// An Object is what the decision needs of a VolumeAttachment. The zero value stands for none.
type Object struct {
	UID         types.UID
	Terminating bool
	Finalizer   bool // whether it has the attacher's
	Held        bool // whether it has any other
	Attached    bool // status.attached
	DetachError bool
	WasAttached bool     // whether it shows that it once said attached
	NodeIDs     []string // those that it records, oldest first
}

// Wanted reports whether the object exists and is not being deleted.
func (o Object) Wanted() bool { return o.UID != "" && !o.Terminating }

// detaching reports whether the object asks for an unpublish.
func (o Object) detaching() bool { return o.Terminating && o.Finalizer }

// isPublished reports whether the object is wanted, and needs no publish.
func (o Object) isPublished() bool { return o.Wanted() && o.Attached && !o.DetachError }

// Others sums up the volume's VolumeAttachments on other nodes.
type Others struct {
	WantedOn      []string // the node IDs that the wanted ones record
	Attached      bool
	LateUnpublish time.Time // when an unpublish for any of them last ended without a final response
}

// Add counts one more VolumeAttachment.
func (others *Others) Add(o Object, lateUnpublish time.Time) {
	if o.Wanted() {
		others.WantedOn = append(others.WantedOn, o.NodeIDs...)
		others.Attached = others.Attached || o.Attached
	}
	if lateUnpublish.After(others.LateUnpublish) {
		others.LateUnpublish = lateUnpublish
	}
}

func (others Others) want(nodeID string) bool { return slices.Contains(others.WantedOn, nodeID) }

// Facts are what holds at one step of a sync.
type Facts struct {
	Object Object
	Others Others
	Now    time.Time

	// NodeID is the one in the node's CSINode. If it is empty, NodeErr says why.
	NodeID  string
	NodeErr error
	// These say why the volume cannot be published, why it may not be attached anew, and why it cannot
	// be unpublished.
	PublishErr, AttachErr, UnpublishErr error
	// NoCalls is true for a driver without the PUBLISH_UNPUBLISH_VOLUME capability.
	NoCalls bool

	// ForcePublish and ForceUnpublish are what the caller asks beyond what the object does.
	ForcePublish   bool
	ForceUnpublish *Object

	Done Progress
}

// Progress is what a sync has done so far.
type Progress struct {
	// Attach and Detach say that the operation has had its one try, and Err how the later of them ended.
	Attach, Detach bool
	Err            error
	// Unpublished has the outcome for each node ID that was tried.
	Unpublished map[string]error
}
