# For the servers of docker/compose.yaml: artifacts in MinIO, and services on this machine.
storage:
  bucket: audition
  endpoint_url: http://127.0.0.1:9000
