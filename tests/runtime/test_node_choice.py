"""Which node a service and its head start ask for."""

import json
import threading
from contextlib import closing
from functools import partial

import pytest

from audition.records import Placement
from audition.runtime.deployments import DeploymentRuntime
from audition.runtime.kserve import KServeRuntime
from audition.runtime.protocol import HeadStart
from audition.runtime.settings import GPU_RESOURCE, ClusterSettings
from audition.storage.address import StoreAddress
from audition.storage.cache_keeper import inventory
from audition.storage.node_cache import CacheSpec, NodeCache
from audition.storage.prefetching import ComingArtifact
from tests.support.artifacts import service_spec
from tests.support.cluster import cluster_settings
from tests.support.servers import free_port

PLACEMENT = Placement(gpu_class="small", gpu_count=2, bytes_per_gpu=1, engine_share=0.9)
MODEL = ComingArtifact(uri="s3://bucket/key/build", store=StoreAddress(), size=1, shards=["one"])
PLAN = HeadStart("run", PLACEMENT, MODEL, None, seconds=600)
CACHED = {"node_cache_claim": "audition-node-cache"}


class ClusterInMemory:
    """Several nodes, which no real cluster of the tests has."""

    def __init__(self):
        self.objects, self.pods = {}, []

    def add_pod(self, node, labels, phase="Running", **container):
        metadata = {"name": "pod", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}
        spec = {"nodeName": node, "containers": [{"resources": {}, **container}]}
        ready = {"type": "Ready", "status": str(phase == "Running")}
        status = {"phase": phase, "podIP": "127.0.0.1", "conditions": [ready]}
        self.pods.append(
            {"metadata": metadata | {"labels": labels}, "spec": spec, "status": status}
        )

    def find(self, kind, labels):
        name, value = labels.split("=")
        return [pod for pod in self.pods if pod["metadata"]["labels"].get(name) == value]

    def get(self, kind, name):
        return self.objects.get(kind)

    def create(self, kind, body):
        body["metadata"]["uid"] = kind
        self.objects[kind] = body
        return True

    def delete(self, kind, found):
        del self.objects[kind]


@pytest.fixture
def cluster():
    return ClusterInMemory()


def runtime_on(cluster, **services):
    settings = cluster_settings("example.com/{}:1") | {"gpu_budget": 9}
    settings["services"] |= services
    kind = DeploymentRuntime if services.get("mode") == "Deployment" else KServeRuntime
    return kind(cluster, ClusterSettings(**settings))


def started(cluster, uri=MODEL.uri, **services):
    """Returns the spec of the service's pod."""
    runtime = runtime_on(cluster, **services)
    runtime.create(service_spec(uri, placement=PLACEMENT))
    spec = cluster.objects.pop(runtime.kind)["spec"]
    return spec.get("predictor") or spec["template"]["spec"]


def wishes(pod):
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    assert "requiredDuringSchedulingIgnoredDuringExecution" not in affinity
    terms = affinity.get("preferredDuringSchedulingIgnoredDuringExecution", [])
    fields = [field for term in terms for field in term["preference"]["matchFields"]]
    return [(field["operator"], *field["values"]) for field in fields]


@pytest.mark.parametrize("mode", ["Standard", "Knative", "Deployment"])
def test_a_service_prefers_the_node_whose_keeper_has_its_model(cluster, mode, tmp_path):
    with (
        closing(NodeCache(CacheSpec(folder=tmp_path, limit_bytes=9))) as cache,
        inventory(cache, "127.0.0.1", 0) as keeper,
    ):
        threading.Thread(target=keeper.serve_forever, args=(0.01,), daemon=True).start()
        (cache.hold(MODEL) / "one").write_text("1")
        for node, port in {"warm": keeper.server_port, "down": free_port("127.0.0.1")}.items():
            labels = {"app.kubernetes.io/name": "audition-node-cache"}
            cluster.add_pod(node, labels, ports=[{"containerPort": port}])
        cluster.add_pod("lost", labels, "Unknown", ports=[{"containerPort": keeper.server_port}])
        start = partial(started, cluster, mode=mode, **CACHED)
        assert wishes(start()) == [("In", "warm")]
        assert wishes(start("s3://bucket/key/other")) == []
        assert wishes(start(min_replicas=2, max_replicas=2)) == []
        keeper.shutdown()


def test_by_default_a_pod_mounts_nothing_of_its_node(cluster):
    assert all("emptyDir" in volume for volume in started(cluster)["volumes"])
    cached = json.dumps(started(cluster, **CACHED, node_cache_gb="1G"))
    assert '"claimName": "audition-node-cache"' in cached
    assert r"\"limit_bytes\":1000000000" in cached


def test_a_head_start_takes_no_gpu_and_its_service_follows_it(cluster):
    cluster.add_pod("cpu", {"prefect.io/flow-run-id": "run"})
    ours = {"app.kubernetes.io/managed-by": "audition"}
    for node, gpus, phase in [
        ("full", 4, "Running"),
        ("full", 3, "Pending"),
        ("roomy", 6, "Running"),
        ("roomy", 2, "Failed"),
    ]:
        cluster.add_pod(node, ours, phase, resources={"limits": {GPU_RESOURCE: str(gpus)}})
    with runtime_on(cluster).head_start(PLAN):
        job = cluster.objects["jobs"]
        pod = job["spec"]["template"]["spec"]
        assert wishes(pod) == [("NotIn", "full")]
        assert GPU_RESOURCE not in pod["containers"][0]["resources"]["limits"]
        assert job["spec"]["activeDeadlineSeconds"] == 600
        assert [owner["kind"] for owner in job["metadata"]["ownerReferences"]] == ["Pod"]

        cluster.add_pod("roomy", job["spec"]["template"]["metadata"]["labels"])
        service = started(cluster)
        assert wishes(service) == [("In", "roomy")]
        assert pod["containers"][0]["image"] == service["containers"][0]["image"]
        for field in ("nodeSelector", "tolerations", "serviceAccountName", "securityContext"):
            assert pod[field] == service[field]
        assert wishes(started(cluster, "s3://bucket/key/other")) == []
        assert wishes(started(cluster, mode="Knative")) == []
    assert cluster.objects == {}


def test_a_head_start_is_removed_when_its_deploy_fails(cluster):
    with pytest.raises(KeyboardInterrupt), runtime_on(cluster).head_start(PLAN):
        raise KeyboardInterrupt
    assert cluster.objects == {}
