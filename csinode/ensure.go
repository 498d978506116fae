package csinode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// Client is the part of a CSINode client that needs the RBAC verbs get, create and delete.
type Client interface {
	preconditions.Getter[*storagev1.CSINode]
	preconditions.Creator[*storagev1.CSINode]
	preconditions.Deleter
}

// A Result says what a call did. With an error, Replaced and Dropped still say what it deleted.
type Result struct {
	// CSINode is the server's copy, which the live Node owns.
	CSINode *storagev1.CSINode
	// Created is true if this call created it.
	Created bool
	// Replaced is true if this call deleted a CSINode that the live Node did not own.
	Replaced bool
	// Dropped names the drivers that were registered on the deleted CSINode.
	Dropped []string
}

// OwnedBy reports whether node, and not another Node of its name, owns csiNode. Pass a Node that
// was read live, after the CSINode.
func OwnedBy(csiNode *storagev1.CSINode, node *corev1.Node) bool {
	return csiNode != nil && node != nil && node.UID != "" &&
		slices.ContainsFunc(csiNode.OwnerReferences, func(owner metav1.OwnerReference) bool {
			return owner.Kind == "Node" && owner.Name == node.Name && owner.UID == node.UID
		})
}

// EnsureCSINodeOwned makes sure that the live Node called nodeName owns a CSINode. It keeps one
// that this Node owns, creates a missing one, and replaces any other with one that has no entries
// but keeps the annotation storage.alpha.kubernetes.io/migrated-plugins. Concurrent callers converge on
// one CSINode. A missing Node or a terminating CSINode is an error.
//
// RBAC: get, create and delete on csinodes; get on nodes.
func EnsureCSINodeOwned(ctx context.Context, csiNodes Client, nodes preconditions.Getter[*corev1.Node], nodeName string) (Result, error) {
	var r ensuring
	err := converge(ctx, nodeName, func() error { return r.ensure(ctx, csiNodes, nodes, nodeName) })
	return r.Result, err
}

// migratedPlugins is the kubelet's list of the in-tree plugins that are migrated to CSI on its node.
// The attach/detach controller and the scheduler read it.
const migratedPlugins = corev1.MigratedPluginsAnnotationKey

// ensuring is what one call has done, over its attempts.
type ensuring struct {
	Result
	annotations map[string]string // to carry over from the deleted CSINode
}

// ensure makes one attempt.
func (r *ensuring) ensure(ctx context.Context, csiNodes Client, nodes preconditions.Getter[*corev1.Node], name string) error {
	if csiNodes == nil || nodes == nil {
		return errors.New("a client is nil")
	}
	r.CSINode = nil
	// In this order, the Node is at least as new as the CSINode's owner. In the other, a CSINode
	// that belongs to a newer Node would look stale.
	existing, err := object.Get(ctx, csiNodes.Get, name)
	if preconditions.IsGone(err) {
		existing = nil
	} else if err != nil {
		return err
	}
	node, err := object.Get(ctx, nodes.Get, name)
	if err != nil {
		return fmt.Errorf("read its Node: %w", err)
	}

	switch {
	case existing == nil:
	case existing.DeletionTimestamp != nil:
		return fmt.Errorf("it is being deleted, held by the finalizers %q", existing.Finalizers)
	case OwnedBy(existing, node):
		r.CSINode = existing
		return nil
	default:
		if err := preconditions.Delete(ctx, csiNodes, existing); err != nil {
			return retryIfRaced(err)
		}
		r.Replaced = true
		if plugins, ok := existing.Annotations[migratedPlugins]; ok {
			r.annotations = map[string]string{migratedPlugins: plugins}
		}
		for _, driver := range existing.Spec.Drivers {
			r.Dropped = append(r.Dropped, driver.Name)
		}
	}

	created, err := csiNodes.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{
		Name:            name,
		Annotations:     r.annotations,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return retryIfRaced(object.About(name, err))
	}
	if !OwnedBy(created, node) {
		return object.Undone(created, "the owner reference")
	}
	r.CSINode = created
	r.Created = true
	return nil
}

// raced marks the error of a write that lost to another writer.
type raced struct{ error }

func (r raced) Unwrap() error { return r.error }

func retryIfRaced(err error) error {
	if preconditions.IsStale(err) || preconditions.IsGone(err) || apierrors.IsAlreadyExists(err) {
		return raced{err}
	}
	return err
}

// converge repeats an attempt while it loses races. Each loss is another writer's progress, so
// the bound is the number of writers that can contend.
func converge(ctx context.Context, nodeName string, attempt func() error) error {
	const maxAttempts = 100
	err := csi.CheckNodeName(nodeName)
	if err != nil {
		return err
	}
	for range maxAttempts {
		err = ctx.Err()
		if err == nil {
			err = attempt()
		}
		if !errors.As(err, &raced{}) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("CSINode %q: %w", nodeName, err)
	}
	return nil
}
