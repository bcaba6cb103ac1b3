# Audition's deployments. The embedded runner serves every one of them, whatever its pool.
#
# Entrypoints are dotted: a file path would put flows/ first on sys.path.
# Limits are per deployment, so a teardown or a conversion never queues behind the deploys that are
# waiting for it.
name: audition
pull: []

definitions:
  cpu: &cpu
    name: audition-cpu
  gpu: &gpu
    name: audition-gpu

deployments:
  - name: deploy
    entrypoint: audition.flows.deploy.deploy
    work_pool: *cpu
    concurrency_limit: 8

  - name: redeploy
    entrypoint: audition.flows.redeploy.redeploy
    work_pool: *cpu
    concurrency_limit: 8

  - name: convert
    entrypoint: audition.flows.convert.convert
    work_pool: *gpu
    concurrency_limit: 2

  # A reward model is stored unquantized, so it needs no GPU.
  - name: convert-reward
    entrypoint: audition.flows.convert.convert
    work_pool: *cpu
    concurrency_limit: 2

  - name: deactivate
    entrypoint: audition.flows.deactivate.deactivate
    work_pool: *cpu
    concurrency_limit: 8

  - name: teardown
    entrypoint: audition.flows.teardown.teardown
    work_pool: *cpu
    concurrency_limit: 8
