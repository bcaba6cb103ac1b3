apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audition-flow-deployments
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, get, list, delete]
  # Some clusters, such as OpenShift, ask this of whoever gives a Service an owner.
  - apiGroups: [apps]
    resources: [deployments/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: audition-flow-deployments
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audition-flow-deployments}
subjects:
  - {kind: ServiceAccount, name: audition-flow}
