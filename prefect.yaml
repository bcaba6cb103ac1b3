# Audition's deployments. `audition setup` and `prefect deploy --all` put them on the two work
# pools. The embedded runner serves every one of them, whatever its pool.
#
# Entrypoints are dotted: a file path would put flows/ first on sys.path.
#
# Limits are per deployment, so a teardown or a conversion never queues behind the deploys that are
# waiting for it.
#
# Of the scheduled runs that were missed, only the latest starts: see audition/setup/missed_runs.py.
name: audition

# Audition is installed in the images, so nothing is fetched. Without a step here, Prefect would copy
# a pod's whole working directory before each run.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  cpu: &cpu
    name: audition-cpu
  gpu: &gpu
    name: audition-gpu
  # A run keeps its slot however long its pod takes to start; Prefect's default is 300 s. If the pod
  # never starts, `reconcile` ends the run, which frees the slot.
  slots: &slots
    collision_strategy: ENQUEUE
    grace_period_seconds: 86400
  # In place of the limits below, for one machine.
  embedded_limits:
    deploy: 8
    redeploy: 8
    check: 4
    convert: 2
    convert-reward: 2
    evaluate: 1
    profile: 1
    finetune: 1
    improve: 1
    selftest: 1

deployments:
  # A deploy that waits for GPUs keeps its slot, and its place in the queue is fair only among
  # those that have one.
  - name: deploy
    entrypoint: audition.flows.deploy.deploy
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 40}

  - name: redeploy
    entrypoint: audition.flows.redeploy.redeploy
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 16}

  # Preflight alone, for the gateway. It has slots of its own, so it waits for no deploy.
  - name: check
    entrypoint: audition.flows.check.check
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 16}

  # Its pool has the limit: `convert.at_once` in the set-up file.
  - name: convert
    entrypoint: audition.flows.convert.convert
    work_pool: *gpu

  # A reward model is stored unquantized, so it needs no GPU.
  - name: convert-reward
    entrypoint: audition.flows.convert.convert
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 4}

  - name: deactivate
    entrypoint: audition.flows.deactivate.deactivate
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 8}

  - name: teardown
    entrypoint: audition.flows.teardown.teardown
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 8}

  - name: evaluate
    entrypoint: audition.flows.evaluate.evaluate
    tags: [audition-follow-up]
    concurrency_limit: {<<: *slots, limit: 8}
    work_pool:
      <<: *cpu
      # Room for the embedded judges. An endpoint judge leaves most of it unused.
      job_variables:
        resources:
          requests: {cpu: 250m, memory: 1Gi}
          limits: {memory: 4Gi}

  - name: profile
    entrypoint: audition.flows.profiling.profile
    tags: [audition-follow-up]
    work_pool: *cpu
    concurrency_limit: {<<: *slots, limit: 4}

  # It prepares the data, then only follows the training job, which has the GPUs.
  - name: finetune
    entrypoint: audition.flows.finetune.finetune
    concurrency_limit: {<<: *slots, limit: 4}
    work_pool:
      <<: *cpu
      job_variables:
        service_account_name: audition-finetune
        resources:
          requests: {cpu: 250m, memory: 1Gi}
          limits: {memory: 4Gi}

  # It measures reward models on its own CPU, and waits for a `finetune` run, which trains.
  - name: improve
    entrypoint: audition.flows.improve.improve
    concurrency_limit: {<<: *slots, limit: 2}
    work_pool:
      <<: *cpu
      job_variables:
        resources:
          requests: {cpu: 250m, memory: 1Gi}
          limits: {memory: 8Gi}

  # No limit: each decision is a compare-and-set, and a dead run's slot would hold a user's up.
  - name: auto-deactivate
    entrypoint: audition.flows.auto_deactivate.auto_deactivate
    work_pool: *cpu
    schedules:
      - {slug: regularly, interval: 900}

  # No limit: every repair is safe beside another's, and a dead run's slot would hold the next up.
  - name: reconcile
    entrypoint: audition.flows.reconcile.reconcile
    work_pool: *cpu
    schedules:
      - {slug: regularly, interval: 300}

  # No schedule: whoever watches the services starts it. No limit, as for `reconcile`.
  - name: parking
    entrypoint: audition.flows.parking.parking
    work_pool: *cpu

  - name: doctor
    entrypoint: audition.flows.doctor.doctor
    work_pool: *cpu

  # `audition doctor --gpu` starts it. It takes one of the pool's slots, as a conversion does.
  - name: selftest
    entrypoint: audition.flows.selftest.selftest
    work_pool: *gpu
