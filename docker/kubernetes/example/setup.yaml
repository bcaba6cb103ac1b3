# What `audition setup` applies. docs/reference/settings.md lists every setting.
storage:
  bucket: my-audition-models
  region: us-east-1

kubernetes:
  namespace: audition
  flows:
    image: registry.example.com/team/audition-flows:1
  convert:
    image: registry.example.com/team/audition-convert:1
    node_selector:
      nvidia.com/gpu.product: NVIDIA-L4
  services:
    image: registry.example.com/team/audition-serving:1
  training:
    node_selector:
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  gpu_budget: 8
  gpu_classes:
    - name: l4
      memory_gb: 24
      per_node: 4
      node_selector:
        nvidia.com/gpu.product: NVIDIA-L4
    - name: h100
      memory_gb: 80
      node_selector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3

policy:
  # A new node pulls the serving image, then fetches and loads the weights.
  ready_deadline_seconds: 1800
  max_latency_seconds: 10
