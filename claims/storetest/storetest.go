// Package storetest checks that a [claims.Store] keeps the promises that package claims relies on.
// Call [Run] from a test of your store.
//
// # The caller's duties
//
//  1. Give Run a function that returns an empty store each time.
//  2. Have that function register the store's cleanup with the test that it is given.
//
// # Limits
//
// A store whose compare-and-swap lets a stale write through can release a claim that was acquired again.
// The suite looks for that from one process. It does not restart the store, or damage a record.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/csistate/csistate/claims"
)

// Run runs the suite as subtests. It calls newStore for each, and needs an empty store each time.
func Run(t *testing.T, newStore func(t *testing.T) claims.Store) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{name: "keeps every field and any volume ID", run: suite.roundTrip},
		{name: "compares before it swaps", run: suite.compareAndSwap},
		{name: "never repeats a version", run: suite.versions},
		{name: "loses no concurrent write", run: suite.concurrency},
		{name: "shares no memory", run: suite.isolation},
		{name: "lists while records change", run: suite.list},
		{name: "watches", run: suite.watch},
		{name: "honours its context", run: suite.cancellation},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(suite{T: t, store: newStore(t)}) })
	}
}

type suite struct {
	*testing.T
	store claims.Store
}

func record(volume, version, holder string) claims.Record {
	return claims.Record{Volume: volume, Version: version, Claims: []claims.Claim{{
		Holder:     claims.Holder{Kind: "Job", Name: holder},
		NodeID:     "node",
		Attributes: map[string]string{"path": "/mnt"},
		Acquired:   1,
	}}}
}

func (s suite) put(r claims.Record) string {
	s.Helper()
	version, err := s.store.Put(s.Context(), r)
	if err != nil || (version == "") != (len(r.Claims) == 0) {
		s.Fatalf("Put(%+v) = %q, %v", r, version, err)
	}
	return version
}

func (s suite) get(volume string) claims.Record {
	s.Helper()
	r, err := s.store.Get(s.Context(), volume)
	if err != nil {
		s.Fatalf("Get(%q): %v", volume, err)
	}
	return r
}

func (s suite) expect(want claims.Record) {
	s.Helper()
	got := s.get(want.Volume)
	if len(got.Claims) == 0 {
		got.Claims = nil
	}
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("Get = %+v, want %+v", got, want)
	}
}

func (s suite) conflicts(what string, r claims.Record) {
	s.Helper()
	if _, err := s.store.Put(s.Context(), r); !errors.Is(err, claims.ErrConflict) {
		s.Fatalf("%s: got %v, want ErrConflict", what, err)
	}
}

func (s suite) roundTrip() {
	volumes := []string{"v", "V", "a/b#c d", "..", "卷\t\"<&>", strings.Repeat("x", 128), strings.Repeat("x", 1000)}
	for _, volume := range volumes {
		s.expect(claims.Record{Volume: volume})
		r := record(volume, "", "first")
		r.Claims = append(r.Claims, claims.Claim{
			Holder:     claims.Holder{Kind: "Pod", Namespace: "ns", Name: "second", UID: "uid"},
			Node:       "name",
			NodeID:     "id",
			Mode:       claims.ManyWriters,
			Checkpoint: claims.NodeDetached,
			Acquired:   1 << 60,
			Release:    "0123456789abcdef",
		})
		r.Version = s.put(r)
		s.expect(r)
	}
}

func (s suite) compareAndSwap() {
	first := s.put(record("v", "", "a"))
	s.conflicts("a second create", record("v", "", "b"))
	s.conflicts("a removal with no version", claims.Record{Volume: "v"})
	second := s.put(record("v", first, "b"))
	s.conflicts("a stale write", record("v", first, "c"))
	s.conflicts("a stale write that changes nothing", record("v", first, "b"))
	s.conflicts("a stale removal", claims.Record{Volume: "v", Version: first})
	s.expect(record("v", second, "b"))
	s.put(claims.Record{Volume: "v", Version: second})
	s.conflicts("a write to a removed record", record("v", second, "c"))
	s.put(claims.Record{Volume: "v"})
	s.expect(claims.Record{Volume: "v"})
}

func (s suite) versions() {
	seen := map[string]bool{}
	for range 3 {
		version := ""
		for _, holder := range []string{"a", "b", "a"} {
			version = s.put(record("v", version, holder))
			if seen[version] {
				s.Fatalf("the version %q came back", version)
			}
			seen[version] = true
		}
		s.put(claims.Record{Volume: "v", Version: version})
	}
}

func (s suite) concurrency() {
	const writers = 16
	var running sync.WaitGroup
	for i := range writers {
		running.Go(func() {
			holder := claims.Holder{Kind: "Job", Name: fmt.Sprint(i)}
			claim := claims.Claim{Holder: holder, NodeID: "node", Mode: claims.ManyWriters}
			if err := claims.Acquire(s.Context(), s.store, "v", claim); err != nil {
				s.Error(err)
			}
		})
	}
	running.Wait()
	if got := len(s.get("v").Claims); got != writers {
		s.Fatalf("%d of %d claims survived", got, writers)
	}
}

func (s suite) isolation() {
	spoil := func(r claims.Record) {
		r.Claims[0].NodeID = "spoilt"
		r.Claims[0].Attributes["path"] = "spoilt"
	}
	r := record("v", "", "a")
	version := s.put(r)
	spoil(r)
	spoil(s.get("v"))
	for r, err := range s.store.List(s.Context()) {
		if err == nil {
			spoil(r)
		}
	}
	s.expect(record("v", version, "a"))
}

func (s suite) list() {
	const count = 300
	versions := map[string]string{}
	for i := range count {
		versions[fmt.Sprint(i)] = s.put(record(fmt.Sprint(i), "", "a"))
	}
	for range s.store.List(s.Context()) {
		break // a sequence that yields after this panics
	}
	for r, err := range s.store.List(s.Context()) {
		if err != nil || !reflect.DeepEqual(r, record(r.Volume, versions[r.Volume], "a")) {
			s.Fatalf("List yielded %+v, %v", r, err)
		}
		delete(versions, r.Volume)
		s.put(claims.Record{Volume: r.Volume, Version: r.Version})
	}
	if len(versions) > 0 {
		s.Fatalf("List missed %d of %d records", len(versions), count)
	}
	for r, err := range s.store.List(s.Context()) {
		s.Fatalf("List of an empty store yielded %+v, %v", r, err)
	}
}

func (s suite) watch() {
	ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
	defer cancel()
	updated := s.put(record("updated", "", "a"))
	removed := s.put(record("removed", "", "a"))
	changes, err := s.store.Watch(ctx)
	if err != nil {
		s.Fatal(err)
	}
	s.put(record("created", "", "a"))
	s.put(record("updated", updated, "b"))
	s.put(claims.Record{Volume: "removed", Version: removed})
	missing := map[string]bool{"created": true, "updated": true, "removed": true}
	for volume := range changes { // which must end with the context
		delete(missing, volume)
		if len(missing) == 0 {
			cancel()
		}
	}
	if len(missing) > 0 {
		s.Fatalf("Watch missed %v", missing)
	}
}

func (s suite) cancellation() {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	_, getErr := s.store.Get(ctx, "v")
	_, putErr := s.store.Put(ctx, record("v", "", "a"))
	if !errors.Is(getErr, context.Canceled) || !errors.Is(putErr, context.Canceled) {
		s.Fatalf("with a cancelled context, Get gave %v and Put gave %v", getErr, putErr)
	}
}
