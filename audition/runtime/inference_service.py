"""Renders a service as KServe's InferenceService."""

import math
from collections.abc import Collection

from audition.runtime import service_pod
from audition.runtime.cluster import Object
from audition.runtime.settings import ClusterSettings
from audition.serving.spec import ServiceSpec

_AUTOSCALER = "serving.kserve.io/autoscalerClass"
# A new replica takes minutes to load, so one is asked for before the batches are full. Knative
# applies the same share by itself.
_SCALE_UP_AT = 0.7


def render(spec: ServiceSpec, settings: ClusterSettings, nodes: Collection[str] = ()) -> Object:
    services, metadata = settings.services, service_pod.metadata(spec, settings)
    metadata["annotations"] = {}
    fewest, most = service_pod.replicas(spec, settings)
    predictor: Object = {"minReplicas": fewest, "maxReplicas": most}
    if services.annotations:
        predictor["annotations"] = services.annotations
    if services.mode == "Knative":
        predictor |= {"scaleMetric": "concurrency", "scaleTarget": spec.usual_requests}
        if not services.node_cache_claim:  # Knative refuses an affinity until that is switched on.
            nodes = ()
    else:
        # A rolling update would wait for ever for a second set of GPUs.
        predictor["deploymentStrategy"] = {"type": "Recreate"}
        # Never KServe's default, which follows CPU use: that says nothing of a GPU's load.
        metadata["annotations"][_AUTOSCALER] = "none"
        if most > fewest and services.prometheus_url:
            metadata["annotations"][_AUTOSCALER] = "keda"
            predictor["autoScaling"] = {"metrics": [_open_requests(spec, settings)]}
    # Callers outside the cluster come through the gateway.
    visibility = "knative.dev" if services.mode == "Knative" else "kserve.io"
    metadata["labels"][f"networking.{visibility}/visibility"] = "cluster-local"
    metadata["annotations"]["serving.kserve.io/deploymentMode"] = services.mode
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": {"predictor": predictor | service_pod.pod_spec(spec, settings, nodes)},
    }


def _open_requests(spec: ServiceSpec, settings: ClusterSettings) -> Object:
    """Return the metric by which KEDA scales: the requests that all replicas have open."""
    pod = f"{spec.id.name}-predictor-[^-]+-?[^-]+"
    series = f'audition_service_open_requests{{namespace="{settings.namespace}",pod=~"{pod}"}}'
    metric = {
        "backend": "prometheus",
        "serverAddress": settings.services.prometheus_url,
        "query": f"sum(avg_over_time({series}[1m]) - 1)",  # One of them is the scrape.
    }
    target = {"type": "Value", "value": str(math.ceil(_SCALE_UP_AT * spec.usual_requests))}
    return {"type": "External", "external": {"metric": metric, "target": target}}
