"""Where a fine-tune's training job runs: on this machine, on Kubernetes, or under Slurm."""
