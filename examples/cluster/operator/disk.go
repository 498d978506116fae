package operator

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of a Disk.
var GroupVersion = schema.GroupVersion{Group: "example.com", Version: "v1"}

// NewScheme returns a scheme that knows Disks.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(GroupVersion, &Disk{}, &DiskList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return scheme
}

// A Disk asks for a disk on the backend.
type Disk struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            DiskStatus `json:"status"`
}

// DiskStatus is a subresource.
type DiskStatus struct {
	Ready bool `json:"ready"`
}

// A DiskList is the answer to a list of Disks.
type DiskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Disk `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (d *Disk) DeepCopyObject() runtime.Object {
	return &Disk{d.TypeMeta, *d.DeepCopy(), d.Status}
}

// DeepCopyObject implements runtime.Object.
func (l *DiskList) DeepCopyObject() runtime.Object {
	copied := &DiskList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, d := range l.Items {
		copied.Items = append(copied.Items, *d.DeepCopyObject().(*Disk))
	}
	return copied
}
