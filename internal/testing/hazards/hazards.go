// Package hazards plays the known races against the library, step by step. The same suites run on
// fakeapi and, with a sidecar's own rights, on kube-apiserver.
package hazards

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
)

// A Cluster is where a suite runs.
type Cluster struct {
	// Admin plays users and Kubernetes' controllers. Subject is the code under test.
	Admin, Subject kubernetes.Interface
	// Old is true for Kubernetes 1.29, where a request cannot be lowered and classes are not served.
	Old bool
}

// nameFor returns an object name that no other test uses.
func nameFor(t testing.TB) string { return fmt.Sprintf("h%08x", crc32.ChecksumIEEE([]byte(t.Name()))) }

// ok checks that a step succeeds.
func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// fails checks that err is of a kind, such as preconditions.IsStale.
func fails(t *testing.T, err error, is func(error) bool) {
	t.Helper()
	if !is(err) {
		t.Fatalf("wrong error: %v", err)
	}
}

// wrapping is the kind of the errors that wrap target.
func wrapping(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

// saying is the kind of the errors whose message has some text.
func saying(text string) func(error) bool {
	return func(err error) bool { return err != nil && strings.Contains(err.Error(), text) }
}

// shows checks how a value prints.
func shows[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Fatalf("%s: got %s, want %s", what, text, want)
	}
}

// once runs a hook and clears it.
func once(hook *func()) {
	if f := *hook; f != nil {
		*hook = nil
		f()
	}
}
