package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A Link is one object in the chain from a Pod to its node.
type Link struct {
	Object   snapshot.Ref `json:"object"`
	State    string       `json:"state"`
	Next     string       `json:"next,omitempty"`
	Findings []Finding    `json:"findings,omitempty"`
	Links    []Link       `json:"links,omitempty"`
}

// An Explanation is each chain that passes through an object.
type Explanation struct {
	Chains  []Link `json:"chains"`
	Skipped []Skip `json:"skipped"`
}

// Explain explains a Pod, PVC, PV, VolumeAttachment or Node. That may be gone, if other objects still name it.
// A Pod or a PVC without a namespace is searched for in all.
func Explain(s *snapshot.Snapshot, o Options, target snapshot.Ref) (Explanation, error) {
	e := &explainer{diagnosis: diagnose(s, o), findingsOn: map[snapshot.Ref][]Finding{}}
	for _, f := range e.findings {
		e.findingsOn[f.Object] = append(e.findingsOn[f.Object], *f)
	}
	if target.Namespace == "" && (target.Kind == snapshot.Pod || target.Kind == snapshot.PersistentVolumeClaim) {
		var err error
		target, err = e.findInAnyNamespace(target)
		if err != nil {
			return Explanation{}, err
		}
	}
	chains := e.chains(target)
	switch {
	case len(chains) > 0:
		return Explanation{Chains: chains, Skipped: e.skips()}, nil
	case !s.Knows(target.Kind), target.Namespace != "" && !s.KnowsIn(target.Kind, target.Namespace):
		return Explanation{}, fmt.Errorf("cannot look for %v: %s", target, s.WhyUnknown(target.Kind))
	}
	return Explanation{}, fmt.Errorf("%v not found", target)
}

type explainer struct {
	*diagnosis
	findingsOn map[snapshot.Ref][]Finding
}

func (e *explainer) chains(target snapshot.Ref) []Link {
	switch name := target.Name; {
	case target.Kind == snapshot.Pod && e.Pods[target] != nil:
		return []Link{e.podChain(e.Pods[target], e.Pods[target].PVCs...)}
	case target.Kind == snapshot.PersistentVolumeClaim && e.PVCs[target] != nil:
		return e.pvcChains(target)
	case target.Kind == snapshot.PersistentVolume && e.PVs[name] != nil:
		if e.boundTo(e.PVs[name]) != nil {
			return e.pvcChains(pvcOf(e.PVs[name]))
		}
		return []Link{e.pvChain(name, e.attachmentChains(e.attachmentsOf(e.PVs[name])))}
	case target.Kind == snapshot.VolumeAttachment && e.attachments[name] != nil:
		return e.chainsThrough(e.attachments[name])
	case target.Kind == snapshot.Node && e.namesNode(name):
		return e.nodeChains(name)
	}
	return e.chainsToward(target)
}

// podChain follows some of a Pod's PVCs to its node.
func (e *explainer) podChain(pod *snapshot.Workload, pvcs ...string) Link {
	link := e.podLink(pod)
	for _, name := range pvcs {
		ref := pvcRef(pod.Namespace, name)
		link.Links = append(link.Links, e.pvcChain(ref, e.routeTo(pod, e.pvOf(ref))))
	}
	return link
}

// routeTo returns the attachment that a Pod needs, and any that keeps a single-node volume from it.
func (e *explainer) routeTo(pod *snapshot.Workload, pv *corev1.PersistentVolume) []Link {
	if pv == nil || !pod.Active() || e.volumes[pv.Name].Driver == "" {
		return nil
	}
	attachments := e.attachmentsOf(pv)
	here := func(a *attachment) bool { return a.node == pod.Node }
	if !e.singleNode(pv) {
		attachments = slices.DeleteFunc(attachments, func(a *attachment) bool { return !here(a) })
	}
	links := e.attachmentChains(attachments)
	if !slices.ContainsFunc(attachments, here) {
		links = append(links, e.missingAttachment(place{e.volumes[pv.Name], pod.Node}, len(links) > 0))
	}
	return links
}

// pvcChains returns a chain for each of a PVC's Pods, and one for the attachments that none of them needs.
func (e *explainer) pvcChains(ref snapshot.Ref) (chains []Link) {
	nodes := sets.New[string]()
	for _, pod := range e.podsOf[ref] {
		chains = append(chains, e.podChain(pod, ref.Name))
		if pod.Active() {
			nodes.Insert(pod.Node)
		}
	}
	var unneeded []*attachment
	if pv := e.pvOf(ref); pv != nil && (len(nodes) == 0 || !e.singleNode(pv)) {
		unneeded = slices.DeleteFunc(e.attachmentsOf(pv), func(a *attachment) bool { return nodes.Has(a.node) })
	}
	if len(chains) == 0 || len(unneeded) > 0 {
		chains = append(chains, e.pvcChain(ref, e.attachmentChains(unneeded)))
	}
	return chains
}

// chainsThrough returns an attachment below its PV, its PVC and each Pod that uses it.
func (e *explainer) chainsThrough(a *attachment) (chains []Link) {
	tail := e.attachmentChains([]*attachment{a})
	if a.pvName == "" {
		return tail
	}
	pvc := pvcOf(e.PVs[a.pvName])
	if e.boundTo(e.PVs[a.pvName]) == nil {
		return []Link{e.pvChain(a.pvName, tail)}
	}
	tail = []Link{e.pvcChain(pvc, tail)}
	for _, pod := range e.podsOf[pvc] {
		if pod.Active() && pod.Node == a.node {
			link := e.podLink(pod)
			link.Links = tail
			chains = append(chains, link)
		}
	}
	if len(chains) == 0 {
		return tail
	}
	return chains
}

// nodeChains returns the Node, a chain for each of its Pods that has a PVC, and one for each other attachment.
func (e *explainer) nodeChains(name string) []Link {
	chains := []Link{e.nodeSummary(name)}
	needed := sets.New[string]()
	for _, pod := range e.podsOn[name] {
		if pod.Active() {
			chains = append(chains, e.podChain(pod, pod.PVCs...))
			for _, pvc := range pod.PVCs {
				if pv := e.pvOf(pvcRef(pod.Namespace, pvc)); pv != nil {
					needed.Insert(pv.Name)
				}
			}
		}
	}
	for _, a := range e.attachmentsOn[name] {
		if !needed.Has(a.pvName) {
			chains = append(chains, e.chainsThrough(a)...)
		}
	}
	return chains
}

// pvcChain returns a PVC, its PV, and below that the given attachments.
func (e *explainer) pvcChain(ref snapshot.Ref, attachments []Link) Link {
	link := e.pvcLink(ref)
	if pvc := e.PVCs[ref]; pvc != nil && pvc.Spec.VolumeName != "" {
		link.Links = []Link{e.pvChain(pvc.Spec.VolumeName, attachments)}
	}
	return link
}

func (e *explainer) pvChain(name string, attachments []Link) Link {
	link := e.pvLink(name)
	if e.PVs[name] == nil && attachments == nil { // they may have outlived it
		attachments = e.attachmentChains(e.attachmentsOfPV[name])
	}
	link.Links = append(link.Links, attachments...)
	return link
}

func (e *explainer) attachmentChains(attachments []*attachment) (chains []Link) {
	for _, a := range attachments {
		link := e.attachmentLink(a)
		link.Links = []Link{e.nodeLink(a.place)}
		chains = append(chains, link)
	}
	return chains
}
