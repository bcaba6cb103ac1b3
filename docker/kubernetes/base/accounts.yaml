# Nothing here reaches beyond the namespace, and no account may read a Secret through the API.

# The workers start each flow run as a Job, and report the pods that crash.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audition-worker
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: audition-worker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audition-worker}
subjects:
  - {kind: ServiceAccount, name: audition-worker}
---
# Flows manage services and their head starts, find out why a pod is not running, and delete a Job
# that never will.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-flow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audition-flow
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [create, get, list, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  # A training job's, when its own flow has died.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: audition-flow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audition-flow}
subjects:
  - {kind: ServiceAccount, name: audition-flow}
---
# The finetune flow starts a Job, with the Service through which its pods find each other.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-finetune
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audition-finetune
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: audition-finetune
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audition-finetune}
subjects:
  - {kind: ServiceAccount, name: audition-finetune}
---
# These three read submitters' weights, and get no token. They are there to be given a cloud role:
# for audition-service, one that only reads.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-convert
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-service
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audition-training
automountServiceAccountToken: false
