"""Renders a head start: a Job without GPUs, which readies a node for a service that is coming."""

import math

from audition.runtime import pods, service_pod
from audition.runtime.cluster import Object
from audition.runtime.node_choice import HEAD_START_LABEL
from audition.runtime.protocol import HeadStart
from audition.runtime.settings import ClusterSettings
from audition.storage.node_cache import cache_name
from audition.storage.prefetching import PREFETCH_VARIABLE, Prefetch

_CORES, _MEMORY_BYTES = 0.05, 500e6


def render_head_start(
    plan: HeadStart, settings: ClusterSettings, affinity: Object, run_pod: Object | None
) -> Object:
    """Render the Job. It is owned by `run_pod`, so that it goes if the deploy's pod does."""
    labels = {
        "app.kubernetes.io/managed-by": "audition",
        service_pod.PURPOSE_LABEL: "head-start",
        HEAD_START_LABEL: cache_name(plan.model.uri),
    }
    metadata: Object = {
        "name": f"head-start-{plan.run_id}",
        "namespace": settings.namespace,
        "labels": labels,
    }
    if run_pod:
        owner = {name: run_pod["metadata"][name] for name in ("name", "uid")}
        metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", **owner}]
    pod = {
        **service_pod.on_a_node_for(plan.placement, settings),
        **affinity,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [_container(plan, settings)],
        "volumes": [{"name": "tmp", "emptyDir": {}}, *service_pod.cache_volumes(settings)],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(plan.seconds),
            "ttlSecondsAfterFinished": settings.finished_job_ttl_seconds,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _container(plan: HeadStart, settings: ClusterSettings) -> Object:
    cache = service_pod.cache_spec(settings)
    artifacts = [each for each in (plan.model, plan.reward) if each and cache]
    environment = {
        **pods.ENVIRONMENT,
        # The image says `all`, which shows every GPU to a pod that asks for none.
        "NVIDIA_VISIBLE_DEVICES": "void",
        PREFETCH_VARIABLE: pods.escaped_json(Prefetch(cache=cache, artifacts=artifacts)),
    }
    return {
        "name": "head-start",
        "image": settings.services.image,
        "command": ["python", "-m", "audition.storage.prefetching"],
        "env": pods.variables(environment),
        "envFrom": service_pod.store_keys(settings) if cache else [],
        "resources": pods.resources(_CORES, _MEMORY_BYTES),
        "securityContext": {**pods.CONTAINER_SECURITY, "readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}, *service_pod.cache_mounts(settings)],
    }
