"""Renders a service's pod and labels, which are the same with KServe and without it."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.base.metrics_token import METRICS_TOKEN_VARIABLE
from audition.records import Placement
from audition.runtime import pods
from audition.runtime.cluster import Object
from audition.runtime.node_choice import affinity
from audition.runtime.settings import ClusterSettings
from audition.serving.spec import SPEC_VARIABLE, ServiceSpec
from audition.storage.cache_keeper import NODE_FREE_SHARE
from audition.storage.node_cache import CacheSpec

CONTAINER = "kserve-container"  # KServe insists on the name.
PORT = 8080
SERVICE_ACCOUNT = "audition-service"
EPOCH_LABEL, INSTALLATION_LABEL = "audition/epoch", "audition/installation"
PURPOSE_LABEL = "app.kubernetes.io/component"

_METRICS_SECRET = "audition-metrics"
_WORK = "/var/lib/audition/models"
_CACHE = "/var/lib/audition/node-cache"
# vLLM's compiled kernels, and the tokenizer's files.
_SPARE_DISK_BYTES = 2_000_000_000
# A frozen process would sit out the whole of a pod's grace period.
_KILL_SOON = {"terminationGracePeriodSeconds": 5}


def metadata(spec: ServiceSpec, settings: ClusterSettings) -> Object:
    return {
        "name": spec.id.name,
        "namespace": settings.namespace,
        "labels": {
            "app.kubernetes.io/managed-by": "audition",
            PURPOSE_LABEL: spec.id.purpose,
            INSTALLATION_LABEL: spec.installation,
            EPOCH_LABEL: str(spec.id.epoch),
        },
    }


def replicas(spec: ServiceSpec, settings: ClusterSettings) -> tuple[int, int]:
    """Return the fewest and the most replicas. A profile is of one."""
    services = settings.services
    return (services.min_replicas, services.max_replicas) if spec.id.purpose == "chat" else (1, 1)


def pod_spec(spec: ServiceSpec, settings: ClusterSettings, nodes: Collection[str] = ()) -> Object:
    """Render the pod, which prefers these `nodes`."""
    assert spec.placement, "a service on a cluster is placed before it is rendered"
    pod = {
        **on_a_node_for(spec.placement, settings),
        **pods.runtime_class(settings, spec.placement.gpu_count),
        # Too few nodes would gather the replicas where one fault ends them all.
        **affinity(nodes if len(nodes) >= replicas(spec, settings)[0] else ()),
        "containers": [_container(spec, spec.placement.gpu_count, settings)],
        "volumes": [
            {"name": "models", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
            # vLLM's processes talk through it, and a container's own is 64 MB.
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}},
            *cache_volumes(settings),
        ],
    }
    return {key: value for key, value in pod.items() if value not in ([], {})}


def on_a_node_for(placement: Placement, settings: ClusterSettings) -> Object:
    """Return the fields that put a pod where the service could run, with the service's rights."""
    card = settings.gpu_class(placement.gpu_class)
    return {
        "serviceAccountName": SERVICE_ACCOUNT,
        "automountServiceAccountToken": False,
        # A Service named vllm would set VLLM_PORT to a URL.
        "enableServiceLinks": False,
        "securityContext": pods.POD_SECURITY,
        "nodeSelector": card.node_selector,
        "tolerations": card.toleration_specs(),
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
    }


def store_keys(settings: ClusterSettings) -> list[Object]:
    # Where flows have keys and no role, so must services. Kubernetes then names a missing Secret,
    # and starts the pod once it is there.
    has_a_role = "AWS_ACCESS_KEY_ID" not in os.environ
    return [{"secretRef": {"name": settings.services.storage_secret, "optional": has_a_role}}]


def cache_spec(settings: ClusterSettings) -> CacheSpec | None:
    if not settings.services.node_cache_claim:
        return None
    limit = int(settings.services.node_cache_gb * 1e9)
    return CacheSpec(folder=Path(_CACHE), limit_bytes=limit, free_share=NODE_FREE_SHARE)


def cache_volumes(settings: ClusterSettings) -> list[Object]:
    claim = settings.services.node_cache_claim
    return [{"name": "node-cache", "persistentVolumeClaim": {"claimName": claim}}] if claim else []


def cache_mounts(settings: ClusterSettings) -> list[Object]:
    return [{"name": each["name"], "mountPath": _CACHE} for each in cache_volumes(settings)]


def _container(spec: ServiceSpec, gpus: int, settings: ClusterSettings) -> dict[str, Any]:
    services, spec = settings.services, spec.model_copy(update={"node_cache": cache_spec(settings)})
    environment = {
        **pods.ENVIRONMENT,
        GIVEN_GPUS_VARIABLE: pods.given_gpus(settings, gpus),
        "HF_HUB_OFFLINE": "1",
        SPEC_VARIABLE: pods.escaped_json(spec),
    }
    token = {"secretKeyRef": {"name": _METRICS_SECRET, "key": "token", "optional": True}}
    return {
        "name": CONTAINER,
        "image": services.image,
        "command": ["python", "-m", "audition.serving"],
        "args": [
            "--host=0.0.0.0",
            f"--port={PORT}",
            f"--work={_WORK}",
            "--error-file=/dev/termination-log",
        ],
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        "env": [
            *pods.variables(environment),
            {"name": METRICS_TOKEN_VARIABLE, "valueFrom": token},
        ],
        "envFrom": store_keys(settings),
        "resources": _resources(spec, gpus, settings),
        "startupProbe": _probe("/health", period=2, failures=150),
        "readinessProbe": _probe("/ready", period=2, failures=5),
        "livenessProbe": {**_probe("/health", period=5, failures=6), **_KILL_SOON},
        "securityContext": pods.CONTAINER_SECURITY,
        "volumeMounts": [
            {"name": "models", "mountPath": _WORK},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
            *cache_mounts(settings),
        ],
    }


def _resources(spec: ServiceSpec, gpus: int, settings: ClusterSettings) -> dict[str, Any]:
    cpu, memory = settings.services.cpu * gpus, settings.services.memory_gb * 1e9 * gpus
    found = pods.resources(cpu, memory, disk=spec.stored_bytes + _SPARE_DISK_BYTES, gpus=gpus)
    # KServe would otherwise put in a limit of one core, below the request.
    found["limits"]["cpu"] = pods.cores(max(2 * cpu, 2))
    return found


def _probe(path: str, *, period: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": path, "port": PORT},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
