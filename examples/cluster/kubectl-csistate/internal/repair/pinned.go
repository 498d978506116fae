package repair

import (
	"context"
	"errors"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/preconditions"
)

var errChanged = errors.New("it has changed since the plan was made")

// A pinned client shows the library only the copies that the operator agreed to change. The library's writes
// carry the UID and resourceVersion of the copy that it read, but after a conflict it would read again and
// decide for itself.
type pinned[T metav1.Object] struct {
	live    preconditions.GetPatcher[T]
	planned map[string]T
	// outcomes and replies hold the answer to the last write of each object.
	outcomes map[string]error
	replies  map[string]T
	begun    map[string]bool // whether a write has landed, so that the repair must be finished
}

func pin[T metav1.Object](live preconditions.GetPatcher[T], planned map[string]T) pinned[T] {
	return pinned[T]{
		live: live, planned: planned,
		outcomes: map[string]error{}, replies: map[string]T{}, begun: map[string]bool{},
	}
}

func (p pinned[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	obj, err := p.live.Get(ctx, name, opts)
	if p.begun[name] || err != nil && !preconditions.IsGone(err) {
		return obj, err
	}
	if err != nil || obj.GetResourceVersion() != p.planned[name].GetResourceVersion() {
		return obj, errChanged
	}
	return obj, nil
}

func (p pinned[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error) {
	reply, err := p.live.Patch(ctx, name, pt, data, opts, subresources...)
	p.replies[name] = reply
	return reply, p.wrote(name, err)
}

func (p pinned[T]) wrote(name string, err error) error {
	p.outcomes[name] = err
	if err == nil {
		p.begun[name] = true
	}
	return err
}

// pinnedCSINodes is a csinode.Client.
type pinnedCSINodes struct {
	pinned[*storagev1.CSINode]
	preconditions.Creator[*storagev1.CSINode]
	deleter preconditions.Deleter
}

func (p pinnedCSINodes) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return p.wrote(name, p.deleter.Delete(ctx, name, opts))
}
