// Package hazards plays the known races against the library, step by step. The same suites run on
// fakeapi and, with a sidecar's own rights, on kube-apiserver.
package hazards

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/kubernetes"
)

// A Cluster is where a suite runs.
type Cluster struct {
	// Admin plays users and Kubernetes' controllers. Subject is the code under test.
	Admin, Subject kubernetes.Interface
	// Old is true for Kubernetes 1.29, where a request cannot be lowered and classes are not served.
	Old bool
}

// Calls are what a driver was asked, in order.
type Calls []string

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

// equal compares two values, whose fields must be exported. A nil map or slice equals an empty one.
func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !equality.Semantic.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// once runs a hook and clears it.
func once(hook *func()) {
	if f := *hook; f != nil {
		*hook = nil
		f()
	}
}
