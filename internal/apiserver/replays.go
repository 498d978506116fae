package apiserver

import (
	"hash/crc32"
	"hash/maphash"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
)

// Replays makes servers for an explorer, which plays the same requests many times in many orders.
// On these servers equal histories of each object give equal states, whatever the order between
// objects and whenever they run: each name counts its own resourceVersions, and the clock stands still.
type Replays struct {
	seed    maphash.Seed
	started metav1.Time
	patched map[patchKey]runtime.Object
}

type patchKey struct {
	old, patch uint64
	kind       types.PatchType
}

// NewReplays stops the clock at the present.
func NewReplays() *Replays {
	return &Replays{seed: maphash.MakeSeed(), started: wholeSecond(), patched: map[patchKey]runtime.Object{}}
}

// NewServer returns an empty server. Only one of a Replays' servers may be in use at a time.
func (r *Replays) NewServer() *Server { return &Server{replays: r} }

// Sum returns a hash of an object or a list, leaving out a list's own resourceVersion.
func (r *Replays) Sum(obj runtime.Object) uint64 {
	if list, ok := obj.(metav1.ListInterface); ok {
		defer list.SetResourceVersion(list.GetResourceVersion())
		list.SetResourceVersion("")
	}
	data, _ := obj.(interface{ Marshal() ([]byte, error) }).Marshal() // see encode
	return maphash.Bytes(r.seed, data)
}

// applyPatch remembers its results, since applying patches is most of a schedule's cost.
// r may be nil. The caller must not change the result.
func (r *Replays) applyPatch(old Object, a clienttesting.PatchActionImpl) (runtime.Object, error) {
	if r == nil {
		return applyPatch(old, a)
	}
	const maxRemembered = 20_000
	key := patchKey{old: r.Sum(old), patch: maphash.Bytes(r.seed, a.Patch), kind: a.PatchType}
	if patched, ok := r.patched[key]; ok {
		return patched, nil
	}
	patched, err := applyPatch(old, a)
	if err == nil {
		if len(r.patched) == maxRemembered {
			clear(r.patched)
		}
		r.patched[key] = patched
	}
	return patched, err
}

func wholeSecond() metav1.Time { return metav1.Unix(time.Now().Unix(), 0) }

func (s *Server) now() metav1.Time {
	if s.replays != nil {
		return s.replays.started
	}
	return wholeSecond()
}

// freezeTimes sets each time in v that could be a reading of the clock back to the start.
func (r *Replays) freezeTimes(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			r.freezeTimes(v.Elem())
		}
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Index(i).Kind() == reflect.Struct; i++ {
			r.freezeTimes(v.Index(i))
		}
	case reflect.Struct:
		if !v.CanSet() {
			return
		}
		if v.Type() != reflect.TypeFor[time.Time]() {
			for i := range v.NumField() {
				r.freezeTimes(v.Field(i))
			}
		} else if t := v.Addr().Interface().(*time.Time); t.After(r.started.Time) && !t.After(time.Now()) {
			*t = r.started.Time
		}
	default:
	}
}

// privateVersion gives each name a range of resourceVersions of its own.
func (t *table) privateVersion(key string) uint64 {
	const rangeSize = 1_000_000
	return (uint64(crc32.ChecksumIEEE([]byte(t.resource.Resource+key)))+1)*rangeSize + t.sums.byKey[key].writes
}
