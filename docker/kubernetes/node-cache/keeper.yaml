# Removes a node's copies of artifacts that have left the store, and tells flows what the node has.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: audition-node-cache
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: audition-node-cache}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: audition-node-cache
        app.kubernetes.io/managed-by: audition # Which keeps it from Prefect, as services are.
    spec:
      serviceAccountName: audition-service
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: keeper
          image: audition-flows
          command: [python, -m, audition.storage.cache_keeper, /cache, --host=0.0.0.0, --port=8080]
          envFrom: [{secretRef: {name: audition-storage-read, optional: true}}]
          ports: [{name: http, containerPort: 8080}]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: owner, mountPath: /owner}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, persistentVolumeClaim: {claimName: audition-node-cache}}
        - {name: owner, persistentVolumeClaim: {claimName: audition-node-cache-owner}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: audition-node-cache
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [audition-node-cache]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: prefect.io/flow-run-id, operator: Exists}]
