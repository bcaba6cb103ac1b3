# An overlay adds the image's name and the ConfigMap audition-setup: see ../example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: audition
resources:
  - namespace.yaml
  - accounts.yaml
  - network.yaml
  - workers.yaml
  - gateway.yaml
configMapGenerator:
  - name: audition-prefect
    literals:
      - PREFECT_API_URL=http://prefect:4200/api
      - PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
      - PREFECT_HOME=/tmp/prefect
      - PREFECT_LOGGING_COLORS=false
      - PREFECT_WORKER_QUERY_SECONDS=2
      # Or the worker would write the password into every Job.
      - PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME=audition-prefect
      - PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY=auth-string
