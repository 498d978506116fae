package apiserver

import corev1 "k8s.io/api/core/v1"

// DropResizeStatus makes the server drop a PVC's allocated resources, as Kubernetes 1.29 does.
func (s *Server) DropResizeStatus() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropsResizeStatus = true
}

func (s *Server) dropDisabledFields(obj Object) {
	if pvc, ok := obj.(*corev1.PersistentVolumeClaim); ok && s.dropsResizeStatus {
		pvc.Status.AllocatedResources = nil
		pvc.Status.AllocatedResourceStatuses = nil
	}
}
