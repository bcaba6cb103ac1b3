# A folder on each GPU node in which services keep their artifacts. In setup.yaml, also set
# `services.node_cache_claim: audition-node-cache`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - volumes.yaml
  - keeper.yaml
