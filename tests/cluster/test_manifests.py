"""What Audition renders and ships, against a real API server with KServe's schema."""

import pytest

from audition.base.errors import PlatformError
from audition.records import Placement
from audition.storage.address import StoreAddress
from tests.support.artifacts import service_spec
from tests.support.cluster import NAMESPACE, kserve_block
from tests.support.installation import secret
from tests.support.llamas import checked_llama
from tests.support.stack import eventually

pytestmark = pytest.mark.cluster

SCALED = {"max_replicas": 2, "prometheus_url": "http://prometheus.monitoring:9090"}
PLACEMENT = Placement(gpu_class="small", gpu_count=1, bytes_per_gpu=1, engine_share=0.9)


def rendered(block, found, **fields):
    spec = service_spec(
        "s3://bucket/key/build",
        placement=block.place(found.footprint, found.submission),
        stored_bytes=found.footprint.stored_bytes,
        **block.spec_fields() | fields,
    )
    return block.runtime().render(spec)


@pytest.mark.parametrize(("size", "counts"), [("8B", (1, 1)), ("13B", (2, 1)), ("70B", (4, 2))])
def test_llamas_manifests_pass_strict_validation(kubernetes, size, counts, tmp_path):
    found = checked_llama(size, tmp_path)
    for memory_gb, count, mode in zip((24, 80), counts, ("Standard", "Knative"), strict=True):
        block = kserve_block(
            kubernetes,
            "example.com/serving:1",
            services={"image": "a:1", "mode": mode, "annotations": {"a": "b"}, **SCALED},
            runtime_class_name="nvidia",
            gpu_classes=[{"name": "card", "memory_gb": memory_gb, "node_selector": {"a": "b"}}],
            gpu_budget=None,
        )
        manifest = rendered(block, found)
        (container,) = manifest["spec"]["predictor"]["containers"]
        assert container["resources"]["limits"]["nvidia.com/gpu"] == str(count)
        assert block.cluster().create("inferenceservices", manifest, dry_run=True)
    manifest["spec"]["predictor"]["nodeSelektor"] = {}
    with pytest.raises(PlatformError, match=r"cluster_refused.*unknown field.*nodeSelektor"):
        block.cluster().create("inferenceservices", manifest, dry_run=True)


def test_a_service_waits_for_its_read_only_secret_and_says_so(
    kubernetes, cluster_options, node_minio, read_only_keys, monkeypatch
):
    for name, value in node_minio.keys.items():  # As a flow's pod has them.
        monkeypatch.setenv(name, value)
    runtime = kserve_block(kubernetes, cluster_options["image"]).runtime()
    store = StoreAddress(endpoint_url=node_minio.url)
    spec = service_spec("s3://contract/key/absent", placement=PLACEMENT, store=store)
    kubernetes.delete("secrets", "audition-storage-read")
    try:
        runtime.create(spec)
        trouble = eventually(lambda: runtime.trouble(spec.id), 200)
    finally:
        runtime.delete(spec.id)
        kubernetes.apply(secret("audition-storage-read", read_only_keys))
    assert (trouble.failure.code, trouble.final) == ("pod_not_started", False)
    assert '"audition-storage-read" not found' in trouble.failure.message
    assert "keys that can only read the bucket" in trouble.failure.fix


@pytest.mark.parametrize(
    ("changes", "code", "said"),
    [
        ({"mode": "Knative"}, "cluster_refused", "Knative is not installed"),
        ({"simulated_gpus": False}, "gpu_not_visible", "needs 1 GPU"),
    ],
)
def test_a_service_that_can_never_start_fails_without_waiting_for_its_deadline(
    kubernetes, cluster_options, changes, code, said
):
    runtime = kserve_block(kubernetes, cluster_options["image"], **changes).runtime()
    spec = service_spec(placement=PLACEMENT)
    try:
        runtime.create(spec)
        trouble = eventually(lambda: runtime.trouble(spec.id), 200)
    finally:
        runtime.delete(spec.id)
    assert (trouble.failure.code, trouble.failure.kind, trouble.final) == (code, "platform", True)
    assert said in trouble.failure.message


@pytest.mark.parametrize(
    ("account", "action", "allowed"),
    [
        ("flow", "create inferenceservices", True),
        ("flow", "create inferenceservices --namespace=default", False),
        ("flow", "create jobs", True),
        ("flow", "create jobs --namespace=default", False),
        ("flow", "get secrets", False),
        ("finetune", "create jobs", True),
        ("finetune", "create inferenceservices", False),
        ("finetune", "get secrets", False),
        ("training", "list pods", False),
        ("worker", "create jobs", True),
        ("worker", "list pods --all-namespaces", False),
        ("worker", "create inferenceservices", False),
        ("worker", "get secrets", False),
        ("convert", "list pods", False),
        ("service", "list pods", False),
    ],
)
def test_each_account_may_do_its_own_work_only(kubernetes, account, action, allowed):
    user = f"--as=system:serviceaccount:{NAMESPACE}:audition-{account}"
    answer = kubernetes.kubectl("auth", "can-i", *action.split(), user, check=False)
    assert answer.strip() == ("yes" if allowed else "no")
