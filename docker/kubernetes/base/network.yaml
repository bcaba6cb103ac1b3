# Who may connect to the pods that run submitters' weights. A kubelet's probes need no rule: a pod's
# own node can always reach it.
#
# Audition labels these pods as it makes them, so they are chosen by expressions, to which kustomize
# never adds an overlay's common labels.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: audition-services
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/managed-by, operator: In, values: [audition]}
      - {key: app.kubernetes.io/component, operator: In, values: [chat, profiler]}
  policyTypes: [Ingress]
  ingress:
    - from:
        # The workers' pod is where an operator runs `audition chat`.
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [audition-gateway, audition-workers]}
        - podSelector:
            matchExpressions: [{key: prefect.io/flow-run-id, operator: Exists}]
        # Its namespace needs the label too, or anyone who can start a pod could let it in.
        - namespaceSelector:
            matchExpressions: [{key: audition/metrics-scraper, operator: In, values: ["true"]}]
          podSelector:
            matchExpressions: [{key: audition/metrics-scraper, operator: In, values: ["true"]}]
---
# In Knative mode, requests come by way of Knative's activator and its local gateway. In Standard
# mode, no pod has Knative's label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: audition-knative
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/managed-by, operator: In, values: [audition]}
      - {key: serving.knative.dev/revision, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: [knative-serving, istio-system, kourier-system, contour-internal]
---
# On every port: after the rendezvous, gloo and NCCL each open their own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: audition-training
spec:
  podSelector:
    matchExpressions: [{key: audition/finetune, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: audition/finetune, operator: Exists}]
