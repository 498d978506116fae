apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-01T11:31:00Z"
    name: db-0
    namespace: shop
    resourceVersion: "4107"
    uid: 4d651f28-68b4-465a-87a3-269628ca79ba
  spec:
    containers:
    - image: app
      name: app
      volumeMounts:
      - mountPath: /data
        name: data
    nodeName: worker-2
    volumes:
    - name: data
      persistentVolumeClaim:
        claimName: data-db-0
  status:
    phase: Pending
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    name: web-0
    namespace: shop
    resourceVersion: "4114"
    uid: 66bbaa5b-bd35-4f20-802f-f9e469f6c321
  spec:
    containers:
    - image: app
      name: app
      volumeMounts:
      - mountPath: /data
        name: data
    nodeName: worker-2
    volumes:
    - name: data
      persistentVolumeClaim:
        claimName: assets
  status:
    phase: Running
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    name: data-db-0
    namespace: shop
    resourceVersion: "4121"
    uid: e55dbd45-853b-4b75-8bd3-d6d3e7c3ed1c
  spec:
    accessModes:
    - ReadWriteOnce
    resources:
      requests:
        storage: 10Gi
    volumeName: pv-db
  status:
    capacity:
      storage: 10Gi
    phase: Bound
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    name: assets
    namespace: shop
    resourceVersion: "4128"
    uid: 32bb6361-96f9-4ed5-8d7a-49190e26b42c
  spec:
    accessModes:
    - ReadWriteOnce
    resources:
      requests:
        storage: 10Gi
    volumeName: pv-assets
  status:
    capacity:
      storage: 10Gi
    phase: Bound
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    finalizers:
    - external-attacher/disk-example-com
    name: pv-db
    resourceVersion: "4135"
    uid: eb4d34fd-8ed8-4c02-83fd-d5798475ec8d
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 10Gi
    claimRef:
      name: data-db-0
      namespace: shop
      uid: e55dbd45-853b-4b75-8bd3-d6d3e7c3ed1c
    csi:
      driver: disk.example.com
      volumeHandle: vol-0a1
  status:
    phase: Bound
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    finalizers:
    - external-attacher/disk-example-com
    name: pv-assets
    resourceVersion: "4142"
    uid: 30b2f204-acbe-448d-8940-53cd4602ecb0
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 10Gi
    claimRef:
      name: assets
      namespace: shop
      uid: 32bb6361-96f9-4ed5-8d7a-49190e26b42c
    csi:
      driver: disk.example.com
      volumeHandle: vol-0b2
  status:
    phase: Bound
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata:
    annotations:
      csi.alpha.kubernetes.io/node-id: i-111
    creationTimestamp: "2026-03-01T08:00:00Z"
    deletionGracePeriodSeconds: 0
    deletionTimestamp: "2026-03-01T11:30:40Z"
    finalizers:
    - external-attacher/disk-example-com
    name: csi-3a6e761d4265fc585f7c31a54a04a6f544845c3373824d92c3cbf753f13276d3
    resourceVersion: "4149"
    uid: 777c4b1a-acdf-4893-8239-7fe4d9a3b9e6
  spec:
    attacher: disk.example.com
    nodeName: worker-1
    source:
      persistentVolumeName: pv-db
  status:
    attached: true
    detachError:
      message: instance is locked
      time: "2026-03-01T11:58:10Z"
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata:
    annotations:
      csi.alpha.kubernetes.io/node-id: i-222
    creationTimestamp: "2026-03-01T08:00:00Z"
    finalizers:
    - external-attacher/disk-example-com
    name: csi-2bc9197eef46c4c8258b72a069c79362274e20beb604b657dfd5d9e31efab13d
    resourceVersion: "4156"
    uid: c1f280b0-129c-4161-8885-03315c1c0012
  spec:
    attacher: disk.example.com
    nodeName: worker-2
    source:
      persistentVolumeName: pv-assets
  status:
    attached: true
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    managedFields:
    - manager: kubelet
      operation: Update
      subresource: status
      time: "2026-03-01T11:59:30Z"
    name: worker-1
    resourceVersion: "4163"
    uid: fd8beb38-b0b3-4008-822e-a4ba31a713ac
  spec: {}
  status:
    conditions:
    - lastHeartbeatTime: "2026-03-01T11:59:30Z"
      status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    managedFields:
    - manager: kubelet
      operation: Update
      subresource: status
      time: "2026-03-01T11:59:30Z"
    name: worker-2
    resourceVersion: "4170"
    uid: 61bcd006-72be-4b55-805a-36a25c52d138
  spec: {}
  status:
    conditions:
    - lastHeartbeatTime: "2026-03-01T11:59:30Z"
      status: "True"
      type: Ready
    volumesAttached:
    - devicePath: ""
      name: kubernetes.io/csi/disk.example.com^vol-0b2
    volumesInUse:
    - kubernetes.io/csi/disk.example.com^vol-0a1
    - kubernetes.io/csi/disk.example.com^vol-0b2
- apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    name: worker-1
    ownerReferences:
    - apiVersion: v1
      kind: Node
      name: worker-1
      uid: fd8beb38-b0b3-4008-822e-a4ba31a713ac
    resourceVersion: "4177"
    uid: c9d9bc37-6dfc-42f2-8ac0-258d9a54cb92
  spec:
    drivers:
    - name: disk.example.com
      nodeID: i-111
      topologyKeys: null
- apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata:
    creationTimestamp: "2026-03-01T08:00:00Z"
    name: worker-2
    ownerReferences:
    - apiVersion: v1
      kind: Node
      name: worker-2
      uid: 61bcd006-72be-4b55-805a-36a25c52d138
    resourceVersion: "4184"
    uid: f97a7c3b-8e56-4e9d-8cc0-413a98647194
  spec:
    drivers:
    - name: disk.example.com
      nodeID: i-222
      topologyKeys: null
kind: List
metadata:
  resourceVersion: ""
