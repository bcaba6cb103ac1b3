"""Runs each service as an InferenceService, of which KServe makes the pods."""

from collections.abc import Collection

from audition.base.errors import PlatformError
from audition.runtime import pods
from audition.runtime.cluster import Object
from audition.runtime.cluster_runtime import ClusterRuntime
from audition.runtime.inference_service import render
from audition.runtime.protocol import ServiceFault
from audition.serving.spec import ServiceSpec

_STOP_ANNOTATION = "serving.kserve.io/stop"


class KServeRuntime(ClusterRuntime):
    kind, noun = "inferenceservices", "InferenceService"
    pod_label = "serving.kserve.io/inferenceservice"

    def render(self, spec: ServiceSpec, nodes: Collection[str] = ()) -> Object:
        return render(spec, self._settings, nodes)

    def _expose(self, found: Object) -> str:
        return f"{found['metadata']['name']}-predictor"  # KServe makes it.

    def _is_wanted(self, found: Object) -> bool:
        annotations = found["metadata"].get("annotations") or {}
        return super()._is_wanted(found) and annotations.get(_STOP_ANNOTATION) != "true"

    def _without_pods(self, found: Object) -> ServiceFault | None:
        # KServe says this in an Event alone, and does not try again.
        if any(
            each.get("reason") == "ServerlessModeRejected" for each in self._doctor.events(found)
        ):
            error = PlatformError(
                "cluster_refused",
                "KServe refused the service: its mode is Knative, and Knative is not installed.",
                "The operator should set `services.mode: Standard`, or install Knative Serving. "
                "Then redeploy.",
            )
            return ServiceFault(error.failure)
        conditions = found.get("status", {}).get("conditions")
        if not conditions and pods.age(found) > min(30, self._doctor.start_deadline_seconds):
            return self._doctor.cannot_start(found, "KServe's controller has not taken it up")
        return super()._without_pods(found)
