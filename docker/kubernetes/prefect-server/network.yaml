# Admits every pod, an ingress controller's too, but those of services and of training.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: prefect}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [audition]}
