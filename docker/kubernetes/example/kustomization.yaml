# Copy this folder beside itself, and put in your registry here and in setup.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: audition
resources:
  - ../base
components:
  - ../prefect-server
images:
  - name: audition-flows
    newName: registry.example.com/team/audition-flows
    newTag: "1"
configMapGenerator:
  - name: audition-setup
    files: [setup.yaml]
