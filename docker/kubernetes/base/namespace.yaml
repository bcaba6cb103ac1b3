apiVersion: v1
kind: Namespace
metadata:
  name: audition
  labels:
    pod-security.kubernetes.io/enforce: restricted
