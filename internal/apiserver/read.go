package apiserver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

func (s *Server) get(t *table, a clienttesting.GetActionImpl) (Object, error) {
	if _, err := s.reached(a.GetOptions.ResourceVersion); err != nil {
		return nil, err
	}
	return t.get(keyOf(a.Namespace, a.Name))
}

func parseVersion(version string) (uint64, error) {
	revision, err := strconv.ParseUint(version, 10, 64)
	if err != nil {
		return 0, apierrors.NewBadRequest("invalid resource version " + version)
	}
	return revision, nil
}

// reached parses the resourceVersion of a read, and refuses one from the future.
func (s *Server) reached(version string) (uint64, error) {
	if version == "" {
		return 0, nil
	}
	revision, err := parseVersion(version)
	if err == nil && s.replays == nil && revision > s.revision {
		message := fmt.Sprintf("Too large resource version: %d, current: %d", revision, s.revision)
		return 0, apierrors.NewTimeoutError(message, 0)
	}
	return revision, err
}

// validateListOptions answers as a server without streaming lists, so an informer falls back to a list.
func validateListOptions(opts metav1.ListOptions, watch bool) error {
	const streamingLists = false
	errs := listvalidation.ValidateListOptions(&internalversion.ListOptions{
		Watch:                watch,
		ResourceVersion:      opts.ResourceVersion,
		ResourceVersionMatch: opts.ResourceVersionMatch,
		Continue:             opts.Continue,
		SendInitialEvents:    opts.SendInitialEvents,
	}, streamingLists)
	if len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
	}
	return nil
}

// A position is where a page starts: after a key, in the table as it was at a revision.
type position struct {
	revision uint64
	after    string
}

// start returns the position that a list asks for. latest is the revision of a live read.
func (s *Server) start(opts metav1.ListOptions, latest uint64) (position, error) {
	if err := validateListOptions(opts, false); err != nil {
		return position{}, err
	}
	asked, err := s.reached(opts.ResourceVersion)
	exact := opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact ||
		opts.ResourceVersionMatch == "" && opts.Limit > 0 && asked > 0
	switch {
	case err != nil:
		return position{}, err
	case opts.Continue != "" && asked > 0:
		return position{}, apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	case opts.Continue != "":
		return parseContinue(opts.Continue)
	case exact && s.replays != nil:
		return position{}, unsupported("a list at an exact resourceVersion under the explorer")
	case exact:
		return position{revision: asked}, nil
	}
	return position{revision: latest}, nil
}

// formatContinue returns the token for the rest of a list. Under the explorer it has a hash of that
// rest, since what an actor has seen must decide what it will get.
func (s *Server) formatContinue(next position, objects map[string]Object, rest []string) string {
	var sum uint64
	if s.replays != nil {
		for _, key := range rest {
			sum = Mix(sum, s.replays.Sum(objects[key]))
		}
	}
	return fmt.Sprintf("%d %x %s", next.revision, sum, next.after)
}

func parseContinue(token string) (position, error) {
	parts := strings.SplitN(token, " ", 3)
	revision, err := strconv.ParseUint(parts[0], 10, 64)
	if err != nil || len(parts) < 3 {
		return position{}, apierrors.NewBadRequest("continue key is not valid")
	}
	return position{revision, parts[2]}, nil
}

// list answers with one page. latest is the revision that a live read sees.
func (s *Server) list(t *table, a clienttesting.ListActionImpl, latest uint64) (runtime.Object, error) {
	matches, err := selector(t, a.Namespace, a.ListRestrictions.Labels, a.ListRestrictions.Fields)
	if err != nil {
		return nil, err
	}
	at, err := s.start(a.ListOptions, latest)
	if err != nil {
		return nil, err
	}
	objects, keys, err := t.at(at.revision)
	if err != nil {
		return nil, err
	}
	list, err := t.newList()
	if err != nil {
		return nil, err
	}
	limit := a.ListOptions.Limit
	if FromCache(a) {
		limit = 0 // the watch cache does not page
	}

	listMeta := list.(metav1.ListInterface)
	listMeta.SetResourceVersion(strconv.FormatUint(at.revision, 10))
	var items []runtime.Object
	first, _ := slices.BinarySearch(keys, at.after+"\x00")
	for i := first; i < len(keys); i++ {
		obj := objects[keys[i]]
		if !matches(obj) {
			continue
		}
		if limit > 0 && int64(len(items)) == limit {
			listMeta.SetContinue(s.formatContinue(at, objects, keys[i:]))
			break
		}
		items = append(items, obj.DeepCopyObject())
		at.after = keys[i]
	}
	return list, meta.SetList(list, items)
}

// selector returns the test that a list or a watch applies. A nil object never passes it.
func selector(t *table, namespace string, byLabel labels.Selector, byField fields.Selector) (func(Object) bool, error) {
	for _, r := range byField.Requirements() {
		ofPod := t.resource == "pods" && (r.Field == "spec.nodeName" || r.Field == "status.phase")
		if !ofPod && r.Field != "metadata.name" && r.Field != "metadata.namespace" {
			return nil, unsupported("selecting " + t.resource + " by " + r.Field)
		}
	}
	return func(obj Object) bool {
		if obj == nil || namespace != "" && obj.GetNamespace() != namespace {
			return false
		}
		if !byLabel.Matches(labels.Set(obj.GetLabels())) {
			return false
		}
		if byField.Empty() {
			return true
		}
		set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
		if pod, ok := obj.(*corev1.Pod); ok {
			set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
		}
		return byField.Matches(set)
	}, nil
}
