package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const (
	checkTheManager = "Check that kube-controller-manager runs, and read its log; a restart rebuilds its caches."
	fixTheError     = "Fix what the error names; the call is retried."
)

// idleManager is shared by all that waits for one of kube-controller-manager's controllers.
var idleManager = sharedCause{
	subject: subject{object: componentRef("kube-controller-manager")},
	cause:   "Its volume controllers have not acted on objects that wait for them.",
	next:    checkTheManager,
}

// idleController is shared by all that waits for one of a driver's sidecars, and shows no error.
func idleController(driver string) sharedCause {
	if driver == "" {
		return sharedCause{}
	}
	return sharedCause{
		subject: subject{driverRef(driver), "idle"},
		cause:   "Objects wait for the driver's controller, which has recorded neither a result nor an error.",
		next: "Check that the driver's controller Pod runs, and that each sidecar " +
			"holds its Lease and reaches the driver.",
	}
}

// lostPV is shared by all that names a PV that does not exist.
func lostPV(name string) sharedCause {
	return sharedCause{
		subject: subject{object: pvRef(name)},
		cause:   "It does not exist, but a PVC or a VolumeAttachment still names it.",
		next:    "Create it again, with the same name and volume handle.",
	}
}

// goneNode is shared by all that is left on a node whose Node does not exist.
func goneNode(node string) sharedCause {
	return sharedCause{
		subject: subject{nodeRef(node), "gone"},
		cause:   "It does not exist, but volumes or Pods are still on it.",
		next: "If its machine is shut down, delete by force any Pod that is left on it. If a detach then fails, " +
			"have the storage system detach the volume; kubectl csistate explain shows each one, " +
			"and the command that removes its finalizer.",
	}
}

var (
	// The API server's words, which each sidecar and the kubelet pass on.
	secretError = regexp.MustCompile(`secrets? "([^"]+)" (?:not found|is forbidden)`)
	// Where each of them puts the Secret's namespace.
	secretNamespace = regexp.MustCompile(`(?i)secret "?([a-z0-9-]+)/|namespace "?([a-z0-9-]+)`)
	wordWithADigit  = regexp.MustCompile(`[\w.-]*\d[\w.-]*`)
	statusCode      = regexp.MustCompile(`^[45]\d\d\.?$`)
)

// pattern returns an error without what differs between two objects that fail for one reason: their own names,
// and IDs, sizes and times.
func pattern(message string, names ...string) string {
	for _, name := range names {
		if name != "" {
			message = strings.ReplaceAll(message, name, "0")
		}
	}
	return wordWithADigit.ReplaceAllStringFunc(message, func(word string) string {
		return when(statusCode.MatchString(word), word)
	})
}

func componentRef(name string) snapshot.Ref { return snapshot.Ref{Kind: "Component", Name: name} }

// blame groups a finding under the Secret that its error names, or else with similar errors of the same driver.
// Without a driver, it is grouped with those of its component.
func (f *Finding) blame(driver, message string, names ...string) {
	if match := secretError.FindStringSubmatch(message); match != nil {
		secret := snapshot.Ref{Kind: "Secret", Namespace: f.Object.Namespace, Name: match[1]}
		if where := secretNamespace.FindStringSubmatch(message); where != nil {
			secret.Namespace = cmp.Or(where[1], where[2])
		}
		f.Component = operator
		f.Next = fmt.Sprintf("Create the %v, or grant the right to read it; the read is retried.", secret)
		f.shared = sharedCause{subject{object: secret}, fmt.Sprintf("It cannot be read: %q.", match[0]), f.Next}
		return
	}
	source := driverRef(driver)
	if driver == "" {
		source = componentRef(f.Component)
	}
	f.shared = sharedCause{
		subject: subject{source, f.Component + pattern(message, names...)},
		cause:   fmt.Sprintf("Several objects have the same error. For %v it is %q.", f.Object, message),
		next:    f.Next,
	}
}

// An evidence is what an object's Events say since some time.
type evidence struct {
	snapshot.Notice      // the latest Warning if there is one, or else the latest Event
	failure         bool // whether it is a Warning
	unknown         string
}

func (x *index) evidenceOf(kind snapshot.Kind, obj metav1.Object, from time.Time) evidence {
	warning, normal := x.LatestEvents(kind, obj)
	switch {
	case warning.Message != "" && !warning.Time.Before(from):
		return evidence{Notice: warning, failure: true}
	case normal.Message != "" && !normal.Time.Before(from):
		return evidence{Notice: normal}
	case !x.KnowsIn(snapshot.Event, cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault)):
		return evidence{unknown: x.WhyUnknown(snapshot.Event)}
	}
	return evidence{}
}

// String returns a sentence that follows another.
func (e evidence) String() string {
	switch {
	case e.unknown != "":
		return " Its Events are unknown, since " + e.unknown + "."
	case e.Message == "":
		return " No Event says why."
	case e.failure:
		return fmt.Sprintf(" Its latest Warning is %s: %q.", e.Reason, e.Message)
	}
	return fmt.Sprintf(" Its latest Event is %s: %q.", e.Reason, e.Message)
}

// few is how many objects a sentence names.
const few = 3

// FirstOf lists the first few of some objects by name, and counts the rest.
func FirstOf(refs []snapshot.Ref) string { return list(refs[:min(len(refs), few)], len(refs)) }

func list(first []snapshot.Ref, all int) string {
	var names []string
	for _, ref := range first {
		names = append(names, ref.FullName())
	}
	return strings.Join(names, ", ") + when(all > len(first), fmt.Sprintf(" and %d more", all-len(first)))
}

func firstPods(pods []*snapshot.Workload) []snapshot.Ref {
	return podsNamed(pods[:min(len(pods), few)])
}

// describePods names some Pods in a sentence.
func describePods(pods []*snapshot.Workload) string {
	return "Pod" + when(len(pods) > 1, "s") + " " + list(firstPods(pods), len(pods))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
