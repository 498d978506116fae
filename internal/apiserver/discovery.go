package apiserver

import (
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// discover answers a request that names no resource.
func (s *Server) discover(r *http.Request, at route) (*http.Response, error) {
	s.mu.Lock()
	kinds := s.served()
	s.mu.Unlock()
	switch {
	case r.Method != http.MethodGet:
		return nil, answer(http.StatusMethodNotAllowed)
	case at.root == "version":
		return respond(r, http.StatusOK, version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0-fakeapi"})
	case at == route{root: "api"}:
		versions := metav1.APIVersions{TypeMeta: discovered("APIVersions"), Versions: []string{"v1"}}
		return respond(r, http.StatusOK, versions)
	case at == route{root: "apis"}:
		groups := metav1.APIGroupList{TypeMeta: discovered("APIGroupList"), Groups: groupsOf(kinds)}
		return respond(r, http.StatusOK, groups)
	case at.Version == "":
		return nil, unsupported("the path " + r.URL.Path)
	}
	resources := resourcesOf(kinds, at.GroupVersion)
	if len(resources) == 0 {
		return nil, answer(http.StatusNotFound)
	}
	return respond(r, http.StatusOK, metav1.APIResourceList{
		TypeMeta: discovered("APIResourceList"), GroupVersion: at.String(), APIResources: resources,
	})
}

func discovered(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func groupsOf(kinds []*kind) (groups []metav1.APIGroup) {
	for _, k := range kinds {
		v := metav1.GroupVersionForDiscovery{GroupVersion: k.GroupVersion().String(), Version: k.Version}
		switch i := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == k.Group }); {
		case k.Group == "":
		case i < 0:
			groups = append(groups, metav1.APIGroup{
				Name:             k.Group,
				Versions:         []metav1.GroupVersionForDiscovery{v},
				PreferredVersion: v,
			})
		case !slices.Contains(groups[i].Versions, v):
			groups[i].Versions = append(groups[i].Versions, v)
		}
	}
	return groups
}

func resourcesOf(kinds []*kind, gv schema.GroupVersion) (resources []metav1.APIResource) {
	for _, k := range kinds {
		if k.GroupVersion() != gv {
			continue
		}
		resources = append(resources, metav1.APIResource{
			Name: k.resource, SingularName: strings.ToLower(k.Kind), Kind: k.Kind, Namespaced: k.is(namespaced),
			Verbs: []string{"create", "delete", "get", "list", "patch", "update", "watch"},
		})
		if k.is(hasStatus) {
			resources = append(resources, metav1.APIResource{
				Name:       k.resource + "/status",
				Kind:       k.Kind,
				Namespaced: k.is(namespaced),
				Verbs:      []string{"get", "patch", "update"},
			})
		}
	}
	return resources
}
