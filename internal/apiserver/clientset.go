package apiserver

import (
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
)

// clientsetKinds is every kind that a clientset can get, with only the general rules. A method such as
// AppsV1().Deployments(namespace) gives the resource and its scope, and its result the rest.
var clientsetKinds = sync.OnceValue(func() map[schema.GroupVersionResource]*kind {
	kinds := map[schema.GroupVersionResource]*kind{}
	clientset := reflect.TypeFor[kubernetes.Interface]()
	for i := range clientset.NumMethod() {
		if clientset.Method(i).Name == "Discovery" {
			continue
		}
		group := clientset.Method(i).Type.Out(0)
		for j := range group.NumMethod() {
			if k := kindOfGetter(group.Method(j)); k != nil {
				kinds[k.groupVersionResource()] = k
			}
		}
	}
	return kinds
})

// clientsetKind returns the kind in clientsetKinds that has this name, or nil.
func clientsetKind(gvk schema.GroupVersionKind) *kind {
	for _, k := range clientsetKinds() {
		if k.GroupVersionKind == gvk {
			return k
		}
	}
	return nil
}

func kindOfGetter(getter reflect.Method) *kind {
	client := getter.Type.Out(0)
	get, hasGet := client.MethodByName("Get")
	if !hasGet {
		return nil
	}
	obj, isObject := reflect.New(get.Type.Out(0).Elem()).Interface().(runtime.Object)
	if !isObject {
		return nil
	}
	names, _, err := scheme.Scheme.ObjectKinds(obj)
	if err != nil {
		return nil
	}
	_, withStatus := client.MethodByName("UpdateStatus")
	return newKind(names[0], strings.ToLower(getter.Name), getter.Type.NumIn() > 0, withStatus)
}
