package preconditions

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Getter is the part of a client-go typed client that needs the RBAC verb get.
type Getter[T metav1.Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
}

// Lister is the part of a client-go typed client that needs the RBAC verb list.
type Lister[L metav1.ListInterface] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
}

// ListWatcher is the part of a client-go typed client that needs the RBAC verbs list and watch.
type ListWatcher[L metav1.ListInterface] interface {
	Lister[L]
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Creator is the part of a client-go typed client that needs the RBAC verb create.
type Creator[T metav1.Object] interface {
	Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error)
}

// Patcher is the part of a client-go typed client that needs the RBAC verb patch.
type Patcher[T metav1.Object] interface {
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
}

// GetPatcher is the part of a client-go typed client that needs the RBAC verbs get and patch.
type GetPatcher[T metav1.Object] interface {
	Getter[T]
	Patcher[T]
}

// Deleter is the part of a client-go typed client that needs the RBAC verb delete.
type Deleter interface {
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}
