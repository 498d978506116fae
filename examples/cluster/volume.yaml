# What a node plugin, a provisioner and the attach/detach controller would write for one volume on one node.
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata:
  name: try
spec:
  drivers:
    - name: try.example.com
      nodeID: try/machine-1
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: try
spec:
  accessModes: [ReadWriteOnce]
  capacity:
    storage: 1Gi
  csi:
    driver: try.example.com
    volumeHandle: disk-1
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  # The SHA-256 of the volume handle, the driver's name and the node's.
  name: csi-d451ec7582e10a40df86ec28e98e1975afdcf324eb654bc02c9f407966c2f86a
  labels:
    try: "true"
spec:
  attacher: try.example.com
  nodeName: try
  source:
    persistentVolumeName: try
