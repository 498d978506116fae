package apiserver

import (
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

const unsupportedPrefix = "fakeapi does not support "

func unsupported(what string) error { return apierrors.NewBadRequest(unsupportedPrefix + what) }

func (s *Server) noteRefusal(err error) {
	if err != nil && strings.HasPrefix(err.Error(), unsupportedPrefix) {
		text := err.Error()
		s.refusal.CompareAndSwap(nil, &text)
	}
}

// Refusal returns the first answer to a request that a real server might have served, or "".
func (s *Server) Refusal() string { return ptr.Deref(s.refusal.Load(), "") }

// answer returns an error that has nothing but an HTTP status and its usual text.
func answer(code int) error {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", http.StatusText(code), 0, false)
	err.ErrStatus.Details = &metav1.StatusDetails{}
	return err
}

// supported refuses what a real server has no route for, and what this one does not model, so that
// a test never passes on a guess.
func (s *Server) supported(t *table, action clienttesting.Action) error {
	if err := s.routed(t, action); err != nil {
		return err
	}
	var dryRun []string
	var strict bool
	switch a := action.(type) {
	case clienttesting.CreateActionImpl:
		dryRun = a.CreateOptions.DryRun
		strict = a.CreateOptions.FieldValidation == metav1.FieldValidationStrict && t.is(custom)
	case clienttesting.UpdateActionImpl:
		dryRun = a.UpdateOptions.DryRun
		strict = a.UpdateOptions.FieldValidation == metav1.FieldValidationStrict && t.is(custom)
	case clienttesting.PatchActionImpl:
		dryRun = a.PatchOptions.DryRun
		strict = a.PatchOptions.FieldValidation == metav1.FieldValidationStrict
		if a.PatchType == types.ApplyPatchType || a.PatchType == types.ApplyCBORPatchType {
			return unsupported("server-side apply")
		}
		if a.PatchType == types.StrategicMergePatchType && t.is(custom) {
			return answer(http.StatusUnsupportedMediaType)
		}
	case clienttesting.DeleteActionImpl:
		dryRun = a.DeleteOptions.DryRun
		policy := ptr.Deref(a.DeleteOptions.PropagationPolicy, metav1.DeletePropagationBackground)
		if ptr.Deref(a.DeleteOptions.OrphanDependents, false) { //nolint:staticcheck // a client may still set it
			policy = metav1.DeletePropagationOrphan
		}
		if policy != metav1.DeletePropagationBackground {
			return unsupported("the propagation policy " + string(policy))
		}
	}
	switch {
	case len(dryRun) > 0:
		return unsupported("dry runs")
	case strict:
		return unsupported("strict field validation")
	}
	return nil
}

func (s *Server) routed(t *table, action clienttesting.Action) error {
	verb, subresource := action.GetVerb(), action.GetSubresource()
	reads := verb == "get" || verb == "list" || verb == "watch"
	switch {
	case subresource != "" && subresource != "status":
		return unsupported("the subresource " + subresource)
	case reads && s.hasEventsOfOtherAPI(t):
		return unsupported("reading Events through one API group after writing them through the other")
	case subresource == "status" && !t.is(hasStatus):
		return answer(http.StatusNotFound)
	case subresource == "status" && (verb == "create" || verb == "delete"):
		return answer(http.StatusMethodNotAllowed)
	case !t.is(namespaced) && action.GetNamespace() != "":
		return answer(http.StatusNotFound)
	case t.is(namespaced) && action.GetNamespace() == "" && verb != "list" && verb != "watch":
		return apierrors.NewBadRequest("a request for one " + t.Kind + " needs a namespace")
	}
	return nil
}

// hasEventsOfOtherAPI reports whether t lacks Events that a real server would convert and show.
func (s *Server) hasEventsOfOtherAPI(t *table) bool {
	if t.resource != "events" {
		return false
	}
	other := corev1.SchemeGroupVersion
	if t.Group == corev1.GroupName {
		other = eventsv1.SchemeGroupVersion
	}
	return len(s.table(other.WithResource("events")).log) > 0
}
