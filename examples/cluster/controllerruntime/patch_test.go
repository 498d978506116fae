package controllerruntime_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// A widget is a custom resource that uses every feature of encoding/json.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              widgetSpec  `json:"spec"`
	Status            *widgetSpec `json:"status,omitempty"`
}

type widgetSpec struct {
	Shared
	*Optional
	hidden

	Raw      runtime.RawExtension       `json:"raw,omitzero"`
	Message  json.RawMessage            `json:"message,omitempty"`
	Embedded *unstructured.Unstructured `json:"embedded,omitempty"`
	Set      set                        `json:"set,omitempty"`
	Quoted   int64                      `json:"quoted,string"`
	Flag     *bool                      `json:"flag,string,omitempty"`
	Level    level                      `json:"level,omitzero"`
	When     time.Time                  `json:"when,omitzero"`
	Port     intstr.IntOrString         `json:"port"`
	ByNumber map[int]string             `json:"byNumber,omitempty"`
	ByText   map[netip.Addr]Shared      `json:"byText,omitempty"`
	Pair     [2]uint8                   `json:"pair"`
	Name     string                     `json:"name"` // it shadows that of Shared
	Dash     int                        `json:"-,"`   //nolint:staticcheck // its name is "-"
	Skipped  int                        `json:"-"`
	Volume   *corev1.CSIVolumeSource    `json:"volume,omitempty"`
}

type (
	Shared struct {
		Name  string `json:"name"`
		Count int    `json:"count,omitempty"`
		Twice int    // which Optional has too, so neither is encoded
	}
	Optional struct {
		Big   int64 `json:"big"`
		Twice int
	}
	hidden struct{ Promoted int }
)

// A set encodes as an object.
type set []string

func (s set) MarshalJSON() ([]byte, error) {
	members := map[string]bool{}
	for _, name := range s {
		members[name] = true
	}
	return json.Marshal(members)
}

// A level is zero when it is 1.
type level int

func (l level) IsZero() bool { return l == 1 }

// selfEncoded is a custom resource with a MarshalJSON of its own.
type selfEncoded struct {
	metav1.ObjectMeta
	spec json.RawMessage
}

func (s *selfEncoded) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"metadata":%s,"spec":%s}`, fixture.Must(json.Marshal(s.ObjectMeta)), s.spec), nil
}

// A maker draws from few values, so that two objects often agree in part.
type maker struct{ *rand.Rand }

func oneOf[T any](m maker, values ...T) T { return values[m.IntN(len(values))] }

// value returns JSON with no null, which a merge patch cannot set.
func (m maker) value(depth int) json.RawMessage {
	if depth > 0 && m.IntN(2) == 0 {
		return m.object(depth - 1)
	}
	const big, bigger = `9007199254740992`, `9007199254740993` // equal as float64
	return json.RawMessage(oneOf(m, `1`, `"1"`, `"<\"é>"`, `false`, `[]`, `[{"a":1}]`, bigger, big))
}

func (m maker) object(depth int) json.RawMessage {
	members := map[string]json.RawMessage{}
	for range m.IntN(4) {
		members[oneOf(m, "a", "b", "c/~", "")] = m.value(depth)
	}
	return fixture.Must(json.Marshal(members))
}

func (m maker) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            "name",
		UID:             "uid",
		ResourceVersion: "7",
		Labels:          oneOf(m, map[string]string{"a": "1"}, map[string]string{"a": "2", "b": "1"}),
		Finalizers:      oneOf(m, nil, []string{"a/b"}),
	}
}

func (m maker) unstructured() *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	meta := fixture.Must(json.Marshal(m.meta()))
	text := fmt.Appendf(nil, `{"apiVersion":"a/v1","kind":"A","metadata":%s,"spec":%s}`, meta, m.value(2))
	fixture.Check(u.UnmarshalJSON(text))
	if m.IntN(2) == 0 { // as code sets them, though a decoder never does
		u.Object["status"] = oneOf(m, map[string]int{"a": 1, "b": 2}, map[string]int{"a": 1})
	}
	return u
}

func (m maker) spec() widgetSpec {
	shared := func() Shared { return Shared{Name: oneOf(m, "x", "y"), Count: m.IntN(2), Twice: m.IntN(2)} }
	keyedBy := func(key netip.Addr) map[netip.Addr]Shared { return map[netip.Addr]Shared{key: shared()} }
	withAttributes := &corev1.CSIVolumeSource{VolumeAttributes: map[string]string{"a": "1"}}
	return widgetSpec{
		Shared:   shared(),
		Optional: oneOf(m, nil, &Optional{}, &Optional{Big: 1<<53 + 1, Twice: 1}),
		hidden:   hidden{m.IntN(2)},
		Raw:      runtime.RawExtension{Raw: oneOf(m, nil, m.object(2))},
		Message:  oneOf(m, nil, m.value(2)),
		Embedded: oneOf(m, nil, m.unstructured()),
		Set:      oneOf(m, nil, set{"a"}, set{"a", "b"}),
		Quoted:   m.Int64N(2),
		Flag:     oneOf(m, nil, new(true), new(false)),
		Level:    level(m.IntN(3)),
		When:     oneOf(m, time.Time{}, time.Unix(1e9, 0).UTC()),
		Port:     oneOf(m, intstr.FromInt32(1), intstr.FromString("1")),
		ByNumber: oneOf(m, nil, map[int]string{1: "a"}, map[int]string{1: "a", 2: "b"}),
		ByText:   oneOf(m, nil, keyedBy(netip.IPv6Loopback()), keyedBy(netip.IPv4Unspecified())),
		Pair:     [2]uint8{0, uint8(m.IntN(2))},
		Name:     oneOf(m, "", "z"),
		Dash:     m.IntN(2),
		Skipped:  m.IntN(2),
		Volume:   oneOf(m, nil, &corev1.CSIVolumeSource{}, withAttributes),
	}
}

// checkPatches applies each patch with a library for RFC 7386.
func checkPatches[T metav1.Object](t *testing.T, draw func(maker) T) {
	for seed := range uint64(500) {
		m := maker{rand.New(rand.NewPCG(seed, 0))}
		old, updated := draw(m), draw(m)
		before, want := fixture.Must(json.Marshal(old)), fixture.Must(json.Marshal(updated))
		patch, err := preconditions.PatchBytes(old, updated)
		require.NoError(t, err, "seed %d", seed)
		got := fixture.Must(jsonpatch.MergePatch(before, patch))
		require.True(t, jsonpatch.Equal(want, got),
			"seed %d\nold     %s\npatch   %s\nresult  %s\nupdated %s", seed, before, patch, got, want)

		var members map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(fixture.Must(preconditions.PatchBytes(old, old)), &members))
		require.Equal(t, []string{"metadata"}, slices.Collect(maps.Keys(members)), "seed %d: only the guard", seed)
	}
}

func TestAPatchTurnsTheOldObjectIntoTheNew(t *testing.T) {
	t.Run("a custom resource", func(t *testing.T) {
		checkPatches(t, func(m maker) *widget {
			return &widget{ObjectMeta: m.meta(), Spec: m.spec(), Status: oneOf(m, nil, new(m.spec()))}
		})
	})
	t.Run("one that encodes itself", func(t *testing.T) {
		checkPatches(t, func(m maker) *selfEncoded { return &selfEncoded{m.meta(), m.value(3)} })
	})
	t.Run("Unstructured", func(t *testing.T) { checkPatches(t, maker.unstructured) })
	t.Run("a built-in kind with a RawExtension", func(t *testing.T) {
		checkPatches(t, func(m maker) *appsv1.ControllerRevision {
			return &appsv1.ControllerRevision{ObjectMeta: m.meta(), Data: runtime.RawExtension{Raw: m.object(3)}}
		})
	})
}
