package apiserver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// list answers with one page of the table as it was at a revision. A continue token holds the
// revision of the first page and the last key sent.
func (s *Server) list(t *table, a clienttesting.ListActionImpl, revision uint64) (runtime.Object, error) {
	matches, err := selector(t, a.Namespace, a.ListRestrictions.Labels, a.ListRestrictions.Fields)
	if err != nil {
		return nil, err
	}
	var last string
	if token := a.ListOptions.Continue; token != "" {
		var first string
		first, last, _ = strings.Cut(token, " ")
		if revision, err = strconv.ParseUint(first, 10, 64); err != nil {
			return nil, apierrors.NewBadRequest("continue key is not valid")
		}
	}
	objects, keys, err := t.at(revision)
	if err != nil {
		return nil, err
	}
	list, err := scheme.Scheme.New(a.Kind.GroupVersion().WithKind(a.Kind.Kind + "List"))
	if err != nil {
		return nil, err
	}
	listMeta := list.(metav1.ListInterface)
	listMeta.SetResourceVersion(strconv.FormatUint(revision, 10))
	var items []runtime.Object
	start, _ := slices.BinarySearch(keys, last+"\x00")
	for _, key := range keys[start:] {
		if !matches(objects[key]) {
			continue
		}
		if limit := a.ListOptions.Limit; limit > 0 && int64(len(items)) == limit {
			listMeta.SetContinue(fmt.Sprint(revision, " ", last))
			break
		}
		items, last = append(items, objects[key].DeepCopyObject()), key
	}
	return list, meta.SetList(list, items)
}

// selector returns the test that a list or a watch applies. A nil object never passes it.
func selector(t *table, namespace string, byLabel labels.Selector, byField fields.Selector) (func(Object) bool, error) {
	for _, r := range byField.Requirements() {
		ofPod := t.resource.Resource == "pods" && (r.Field == "spec.nodeName" || r.Field == "status.phase")
		if !ofPod && r.Field != "metadata.name" && r.Field != "metadata.namespace" {
			return nil, apierrors.NewBadRequest("field label not supported: " + r.Field)
		}
	}
	return func(obj Object) bool {
		if obj == nil || namespace != "" && obj.GetNamespace() != namespace || !byLabel.Matches(labels.Set(obj.GetLabels())) {
			return false
		}
		set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
		if pod, ok := obj.(*corev1.Pod); ok {
			set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
		}
		return byField.Matches(set)
	}, nil
}
