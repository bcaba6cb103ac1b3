"""Runs each service as a plain Deployment with a Service, on a cluster without KServe."""

from collections.abc import Collection

from audition.runtime import service_pod
from audition.runtime.cluster import Object
from audition.runtime.cluster_runtime import ClusterRuntime
from audition.serving.spec import ServiceSpec


class DeploymentRuntime(ClusterRuntime):
    kind, noun = "deployments", "Deployment"
    pod_label = "audition/service"

    def render(self, spec: ServiceSpec, nodes: Collection[str] = ()) -> Object:
        metadata = service_pod.metadata(spec, self._settings)
        selector = {self.pod_label: metadata["name"]}
        about_pod = {
            "labels": metadata["labels"] | selector,
            "annotations": self._settings.services.annotations,
        }
        return {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": service_pod.replicas(spec, self._settings)[0],
                # A rolling update would wait for ever for a second set of GPUs.
                "strategy": {"type": "Recreate"},
                "selector": {"matchLabels": selector},
                "template": {
                    "metadata": about_pod,
                    "spec": service_pod.pod_spec(spec, self._settings, nodes),
                },
            },
        }

    def _expose(self, found: Object) -> str:
        name, uid = str(found["metadata"]["name"]), found["metadata"]["uid"]
        # Kubernetes may not yet have cleared away that of a Deployment which someone deleted.
        earlier = self._cluster.get("services", name)
        if earlier and any(o["uid"] != uid for o in earlier["metadata"].get("ownerReferences", ())):
            self._cluster.delete("services", earlier)
            self._wait(found, lambda _: not self._cluster.get("services", name))
        owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid}
        metadata = {
            "name": name,
            "labels": found["metadata"]["labels"],
            # The Deployment then stays in view until its Service is gone too.
            "ownerReferences": [owner | {"blockOwnerDeletion": True}],
        }
        ports = [{"name": "http", "port": 80, "targetPort": service_pod.PORT}]
        routing = {"selector": {self.pod_label: name}, "ports": ports}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": routing}
        self._cluster.create("services", service)
        return name
