package preconditions

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/internal/object"
)

// Writes tells a controller that its cache has not caught up with its own last write, which saves
// it a request that would only conflict. Use one for each kind of object.
//
// It holds at most one entry for each name, until the cache catches up or [Writes.Forget] is
// called. After ten seconds an entry no longer counts, since a restore of etcd sends resourceVersions
// backwards and the cache may never catch up. The zero value is ready, and it is safe for concurrent
// use.
type Writes struct {
	mu   sync.Mutex
	last map[types.NamespacedName]write
}

type write struct {
	version string
	at      time.Time
}

// Record notes the server's copy from a write. It ignores nil, which a failed write returns.
func (w *Writes) Record(written metav1.Object) {
	if object.Check(written) != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == nil {
		w.last = map[types.NamespacedName]write{}
	}
	if !w.behind(written) {
		w.last[nameOf(written)] = write{version: written.GetResourceVersion(), at: time.Now()}
	}
}

// Behind reports whether cached is older than the last recorded write under its name.
func (w *Writes) Behind(cached metav1.Object) bool {
	if object.IsNil(cached) {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.behind(cached) {
		return true
	}
	delete(w.last, nameOf(cached))
	return false
}

// Forget drops the entry for a name. Call it when the cache no longer has the object.
func (w *Writes) Forget(namespace, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.last, types.NamespacedName{Namespace: namespace, Name: name})
}

func (w *Writes) behind(obj metav1.Object) bool {
	last, ok := w.last[nameOf(obj)]
	return ok && time.Since(last.at) < object.CacheLag && object.Newer(last.version, obj.GetResourceVersion())
}

func nameOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}
