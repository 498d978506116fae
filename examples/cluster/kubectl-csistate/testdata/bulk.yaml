# The fields that make up the bulk of a real dump, for the benchmark.
apiVersion: v1
kind: Node
metadata:
  annotations:
    csi.volume.kubernetes.io/nodeid: '{"disk.example.com":"i-0a1b2c3d4e5f60718"}'
    node.alpha.kubernetes.io/ttl: "0"
    volumes.kubernetes.io/controller-managed-attach-detach: "true"
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: worker-NUMBER
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: general-16
    topology.kubernetes.io/region: north
    topology.kubernetes.io/zone: north-a
spec: {podCIDR: 10.4.0.0/24, podCIDRs: [10.4.0.0/24], providerID: "example:///north-a/i-0a1b2c3d4e5f60718"}
status:
  addresses: [{address: 10.0.0.4, type: InternalIP}, {address: worker-NUMBER, type: Hostname}]
  allocatable: {cpu: 15890m, ephemeral-storage: "95491281146", memory: 61774876Ki, pods: "110"}
  capacity: {cpu: "16", ephemeral-storage: 104779756Ki, memory: 64775196Ki, pods: "110"}
  conditions:
  - &condition
    lastHeartbeatTime: "2026-03-01T11:59:30Z"
    lastTransitionTime: "2026-02-28T12:00:00Z"
    message: kubelet is posting ready status
    reason: KubeletReady
    status: "True"
    type: Ready
  - {<<: *condition, status: "False", type: MemoryPressure}
  - {<<: *condition, status: "False", type: DiskPressure}
  - {<<: *condition, status: "False", type: PIDPressure}
---
apiVersion: v1
kind: Pod
metadata:
  generateName: db-
  labels: {app: db, apps.kubernetes.io/pod-index: "0", controller-revision-hash: db-6d5f8c7b9}
  ownerReferences:
  - {apiVersion: apps/v1, blockOwnerDeletion: true, controller: true, kind: StatefulSet, name: db, uid: 3f9a61c2-7d4e-4b0a-9c55-0a1b2c3d4e5f}
spec:
  containers:
  - env: [{name: DATA, value: /var/lib/db}, {name: POD, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}]
    image: example.com/team/db:v1.2.3
    imagePullPolicy: IfNotPresent
    name: db
    ports: [{containerPort: 5432, name: db, protocol: TCP}]
    readinessProbe: {failureThreshold: 3, periodSeconds: 10, successThreshold: 1, tcpSocket: {port: db}, timeoutSeconds: 1}
    resources: {limits: {memory: 2Gi}, requests: {cpu: 500m, memory: 2Gi}}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - {mountPath: /var/lib/db, name: data}
    - {mountPath: /var/run/secrets/kubernetes.io/serviceaccount, name: kube-api-access-x7k2p, readOnly: true}
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  serviceAccount: default
  serviceAccountName: default
  terminationGracePeriodSeconds: 30
  tolerations:
  - {effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300}
  - {effect: NoExecute, key: node.kubernetes.io/unreachable, operator: Exists, tolerationSeconds: 300}
status:
  conditions:
  - &condition {lastTransitionTime: "2026-02-28T12:00:00Z", status: "True", type: Ready}
  - {<<: *condition, type: PodReadyToStartContainers}
  - {<<: *condition, type: Initialized}
  - {<<: *condition, type: ContainersReady}
  - {<<: *condition, type: PodScheduled}
  containerStatuses:
  - containerID: containerd://0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a
    image: example.com/team/db:v1.2.3
    imageID: example.com/team/db@sha256:0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a
    name: db
    ready: true
    started: true
    state: {running: {startedAt: "2026-02-28T12:00:00Z"}}
  hostIP: 10.0.0.4
  podIP: 10.4.0.7
  qosClass: Burstable
  startTime: "2026-02-28T12:00:00Z"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  annotations:
    pv.kubernetes.io/bind-completed: "yes"
    pv.kubernetes.io/bound-by-controller: "yes"
    volume.beta.kubernetes.io/storage-provisioner: disk.example.com
    volume.kubernetes.io/selected-node: worker-NUMBER
    volume.kubernetes.io/storage-provisioner: disk.example.com
  finalizers: [kubernetes.io/pvc-protection]
  labels: {app: db}
spec: {accessModes: [ReadWriteOnce], storageClassName: fast, volumeMode: Filesystem}
status: {accessModes: [ReadWriteOnce]}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    pv.kubernetes.io/provisioned-by: disk.example.com
    volume.kubernetes.io/provisioner-deletion-secret-name: ""
    volume.kubernetes.io/provisioner-deletion-secret-namespace: ""
  finalizers: [external-provisioner.volume.kubernetes.io/finalizer, kubernetes.io/pv-protection, external-attacher/disk-example-com]
spec:
  csi:
    fsType: ext4
    volumeAttributes: {storage.kubernetes.io/csiProvisionerIdentity: 1772280000000-4242-disk.example.com}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [north-a]}]}]
  persistentVolumeReclaimPolicy: Delete
  storageClassName: fast
  volumeMode: Filesystem
status: {lastPhaseTransitionTime: "2026-02-28T12:00:00Z"}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
status:
  attachmentMetadata: {devicePath: /dev/disk/by-id/example-0a1b2c3d4e5f60718}
