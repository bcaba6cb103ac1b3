# The restricted Pod Security level forbids a pod to name a host's folder, but allows a claim to a
# volume that the cluster's administrator has made. Each pod gets the folder of its own node.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: audition-node-cache
spec:
  storageClassName: audition-node-cache
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi} # Not enforced. The limit is `services.node_cache_gb`.
  hostPath: {path: /var/lib/audition-cache, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: audition-node-cache
spec:
  storageClassName: audition-node-cache
  volumeName: audition-node-cache
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
# The same folder again. The kubelet makes a hostPath's folder for root alone, and opens a local
# volume's to the pod's fsGroup. Only the keeper mounts this one, so no pod needs root, and nothing
# can be written on a node that has never had a keeper.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: audition-node-cache-owner
spec:
  storageClassName: audition-node-cache
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  local: {path: /var/lib/audition-cache}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: audition-node-cache-owner
spec:
  storageClassName: audition-node-cache
  volumeName: audition-node-cache-owner
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
