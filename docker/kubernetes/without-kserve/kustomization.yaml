# The rights that flows need with `services.mode: Deployment`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml
