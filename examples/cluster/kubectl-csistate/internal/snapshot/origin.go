package snapshot

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// An origin is what a file's path says of the objects in it. An empty list does not say so itself.
type origin struct {
	resource  *resource // or nil
	namespace string
	// partial is true in a Velero backup, whose archive does not record its label selector or other filters.
	partial bool
}

// veleroPath matches a resource, its API group, perhaps a version, the scope and the object's file.
var veleroPath = regexp.MustCompile(
	`(?:^|/)([a-z]+)(?:\.([\w.-]+))?/(?:v\d[\w-]*/)?(?:cluster|namespaces/[^/]+)/[^/]+\.json$`)

// originOf knows these layouts:
//
//	namespaces/NAMESPACE/core/pods.yaml         must-gather
//	namespaced/NAMESPACE/v1/pods.yaml           Rancher and Longhorn
//	cluster-resources/pods/NAMESPACE.json       troubleshoot.sh
//	resources/pods/namespaces/NAMESPACE/a.json  Velero
func originOf(name string) (o origin) {
	if match := veleroPath.FindStringSubmatch(name); match != nil {
		if r := resourceCalled(match[1]); r != nil && r.group == match[2] {
			return origin{resource: r, partial: true}
		}
	}
	folders := strings.Split(path.Dir(name), "/")
	stem, _, _ := strings.Cut(path.Base(name), ".")
	for i := range len(folders) - 1 {
		if folders[i] == "namespaces" || folders[i] == "namespaced" {
			o.namespace = folders[i+1]
		}
	}
	o.resource = resourceCalled(folders[len(folders)-1])
	if o.resource == nil {
		o.resource = resourceCalled(stem)
	} else if o.namespace == "" {
		o.namespace = stem
	}
	// Longhorn has nodes and volumeattachments too, in a folder that is named for its API group.
	for _, folder := range folders[max(0, len(folders)-2):] {
		if o.resource != nil && strings.Contains(strings.Trim(folder, "."), ".") && folder != o.resource.group {
			o.resource = nil
		}
	}
	return o
}

var abbreviations = map[string]Kind{
	"pvs": PersistentVolume, "pvcs": PersistentVolumeClaim, "storage-classes": StorageClass,
}

func resourceCalled(name string) *resource {
	i := slices.IndexFunc(resources, func(r resource) bool { return r.plural == name || r.kind == abbreviations[name] })
	if i < 0 {
		return nil
	}
	return &resources[i]
}
