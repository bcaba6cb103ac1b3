"""Renders a training job as an Indexed Job, and the headless Service that names its pods."""

import math
from typing import Any

from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.runtime import pods
from audition.runtime.cluster import Object
from audition.runtime.job_template import STORAGE_SECRET
from audition.runtime.launchers.protocol import TORCHRUN
from audition.runtime.settings import ClusterSettings
from audition.runtime.torchrun import node_arguments
from audition.training.spec import SPEC_VARIABLE, TrainingSpec

CONTAINER = "training"
SERVICE_ACCOUNT = "audition-training"
RUN_LABEL = "audition/finetune"

_PORT = 29500
_SCRATCH = "/var/lib/audition/scratch"
# For the slowest pod to import torch, once it has started.
_SPARE_SECONDS = 300


def job_name(run_id: str) -> str:
    return f"finetune-{run_id}"


def render_job(spec: TrainingSpec, settings: ClusterSettings, seconds: float) -> Object:
    training, metadata = settings.training, _metadata(spec.run_id, settings)
    pod = {
        "restartPolicy": "Never",
        "subdomain": metadata["name"],
        "serviceAccountName": SERVICE_ACCOUNT,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **pods.runtime_class(settings, training.gpus),
        "terminationGracePeriodSeconds": 10,
        "securityContext": pods.POD_SECURITY,
        "nodeSelector": training.node_selector,
        "tolerations": training.toleration_specs(),
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "containers": [_container(spec, settings)],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
            # NCCL's processes talk through it, and a container's own is 64 MB.
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    about_pod = {"labels": metadata["labels"], "annotations": training.annotations}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "completionMode": "Indexed",
            "completions": spec.finetune.nodes,
            "parallelism": spec.finetune.nodes,
            # One pod cannot rejoin the others, so the flow starts them all again.
            "backoffLimit": 0,
            # These two end the Job if its flow is gone.
            "activeDeadlineSeconds": math.ceil(seconds) + 60,
            "ttlSecondsAfterFinished": max(settings.finished_job_ttl_seconds, 120),
            "template": {"metadata": about_pod, "spec": pod},
        },
    }


def render_service(job: Object, settings: ClusterSettings) -> Object:
    """Render the Service for a Job that the cluster holds. The Job owns it, so both go together."""
    run_id = job["metadata"]["labels"][RUN_LABEL]
    owner = {name: job["metadata"][name] for name in ("name", "uid")}
    owners = [{"apiVersion": "batch/v1", "kind": "Job", **owner}]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {**_metadata(run_id, settings), "ownerReferences": owners},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {RUN_LABEL: run_id},
            "ports": [{"name": "rendezvous", "port": _PORT}],
        },
    }


def _metadata(run_id: str, settings: ClusterSettings) -> Object:
    labels = {
        "app.kubernetes.io/managed-by": "audition",
        "app.kubernetes.io/component": "training",
        RUN_LABEL: run_id,
    }
    return {"name": job_name(run_id), "namespace": settings.namespace, "labels": labels}


def _container(spec: TrainingSpec, settings: ClusterSettings) -> dict[str, Any]:
    training, name = settings.training, job_name(spec.run_id)
    each = spec.finetune.processes_per_node
    arguments = [*node_arguments(spec, _SCRATCH), "--rank=$(JOB_COMPLETION_INDEX)"]
    if spec.finetune.nodes > 1:
        first = f"{name}-0.{name}.{settings.namespace}.svc.{settings.cluster_domain}"
        patience = math.ceil(settings.pod_start_deadline_seconds) + _SPARE_SECONDS
        arguments += [f"--master={first}:{_PORT}", f"--patience={patience}"]
    environment = {
        **pods.ENVIRONMENT,
        GIVEN_GPUS_VARIABLE: pods.given_gpus(settings, each * training.gpus),
        "OMP_NUM_THREADS": str(math.ceil(training.cpu)),
        SPEC_VARIABLE: pods.escaped_json(spec),
    }
    token = {"secretKeyRef": {"name": training.hub_secret, "key": "token", "optional": True}}
    return {
        "name": CONTAINER,
        "image": training.image or settings.convert.image,
        "command": ["python", "-m", TORCHRUN],
        "args": arguments,
        "env": [*pods.variables(environment), {"name": "HF_TOKEN", "valueFrom": token}],
        "envFrom": [{"secretRef": {"name": STORAGE_SECRET, "optional": True}}],
        "resources": pods.resources(
            training.cpu * each,
            training.memory_gb * 1e9 * each,
            disk=3 * spec.base.stored_bytes + spec.data.stored_bytes,
            gpus=each * training.gpus,
        ),
        "securityContext": {**pods.CONTAINER_SECURITY, "readOnlyRootFilesystem": True},
        "volumeMounts": [
            {"name": "scratch", "mountPath": _SCRATCH},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
