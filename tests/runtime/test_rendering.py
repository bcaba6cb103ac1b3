"""The pods that Audition asks Kubernetes for."""

import asyncio
import json
import re

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from audition.base.errors import RefusedError
from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.base.naming import ServiceId
from audition.records import Placement
from audition.runtime.deployments import DeploymentRuntime
from audition.runtime.inference_service import render
from audition.runtime.job_template import CPU_POOL, GPU_POOL, pool_templates
from audition.runtime.kubernetes_jobs import job_variables
from audition.runtime.launchers.indexed_job import render_job
from audition.runtime.settings import ClusterSettings
from audition.serving.spec import SPEC_VARIABLE, ServiceSpec
from tests.support.artifacts import service_spec
from tests.support.cluster import cluster_settings
from tests.support.finetunes import unrunnable_spec
from tests.support.llamas import checked_llama
from tests.support.scripted import SECRET, ScriptedService

PLACEMENT = Placement(gpu_class="small", gpu_count=2, bytes_per_gpu=1, engine_share=0.9)


def settings(**changes):
    return ClusterSettings(**cluster_settings("example.com/audition:1") | changes)


def gigabytes(quantity):
    return int(quantity.removesuffix("Mi")) * 2**20 / 1e9


def passed_spec(manifest):
    (container,) = manifest["spec"]["predictor"]["containers"]
    return next(each["value"] for each in container["env"] if each["name"] == SPEC_VARIABLE)


def test_a_service_is_private_unprivileged_probed_and_bounded():
    services = {"image": "serving:1", "min_replicas": 2, "max_replicas": 3}
    spec, cluster = service_spec(placement=PLACEMENT), settings(services=services, gpu_budget=9)
    manifest = render(spec, cluster)
    predictor = manifest["spec"]["predictor"]
    (container,) = predictor["containers"]
    assert manifest["metadata"]["labels"]["networking.kserve.io/visibility"] == "cluster-local"
    assert manifest["metadata"]["annotations"]["serving.kserve.io/deploymentMode"] == "Standard"
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (2, 3)
    assert predictor["securityContext"]["runAsNonRoot"]
    assert predictor["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert container["readinessProbe"]["httpGet"]["path"] == "/ready"
    assert "/dev/shm" in [mount["mountPath"] for mount in container["volumeMounts"]]
    profiler = render(
        spec.model_copy(update={"id": ServiceId("m-profiler", 1, "profiler")}), cluster
    )
    assert profiler["metadata"]["name"] == "m-profiler"
    assert profiler["spec"]["predictor"]["maxReplicas"] == 1


@pytest.mark.parametrize(
    ("services", "autoscaler"),
    [
        ({}, "none"),
        ({"max_replicas": 3}, "none"),  # A set-up file is refused with this, but a block opens.
        ({"max_replicas": 3, "prometheus_url": "http://prometheus:9090"}, "keda"),
        ({"max_replicas": 3, "mode": "Knative"}, None),
    ],
)
def test_a_service_scales_by_its_requests_or_not_at_all(services, autoscaler):
    spec = service_spec(placement=PLACEMENT, max_batch_candidates=80, usual_best_of=8)
    manifest = render(spec, settings(services={"image": "a", **services}, gpu_budget=9))
    annotations, predictor = manifest["metadata"]["annotations"], manifest["spec"]["predictor"]
    assert annotations.get("serving.kserve.io/autoscalerClass") == autoscaler
    # KServe's webhook refuses a strategy in Knative mode, and a scaleMetric beside KEDA.
    assert predictor.get("deploymentStrategy") == (autoscaler and {"type": "Recreate"})
    scaling = predictor.get("scaleMetric"), predictor.get("scaleTarget")
    assert scaling == ((None, None) if autoscaler else ("concurrency", 10))
    assert ("autoScaling" in predictor) == (autoscaler == "keda")
    if autoscaler == "keda":
        (external,) = (each["external"] for each in predictor["autoScaling"]["metrics"])
        metric, pod = re.search(r'(\w+){.*pod=~"(.*?)"', external["metric"]["query"]).groups()
        assert (
            f"\n{metric} "
            in TestClient(ScriptedService("m_v1", str).app.asgi).get(f"/{SECRET}/metrics").text
        )
        assert re.fullmatch(pod, "m-predictor-5d9c7b8f4d-x2x7k")
        assert not re.fullmatch(pod, "m-profiler-predictor-5d9c7b8f4d-x2x7k")
        assert external["target"]["value"] == "7"


def test_every_pod_that_gets_gpus_has_the_runtime_class_and_knows_their_number(tmp_path):
    cluster = settings(runtime_class_name="nvidia", simulated_gpus=False)
    spec = service_spec(placement=PLACEMENT)
    training = render_job(unrunnable_spec(tmp_path, processes_per_node=2), cluster, 60)
    for pod in (
        render(spec, cluster)["spec"]["predictor"],
        DeploymentRuntime(None, cluster).render(spec)["spec"]["template"]["spec"],
        training["spec"]["template"]["spec"],
    ):
        assert pod["runtimeClassName"] == "nvidia"
        assert {"name": GIVEN_GPUS_VARIABLE, "value": "2"} in pod["containers"][0]["env"]


def test_a_service_gets_read_only_keys_which_it_needs_where_flows_have_keys(monkeypatch):
    def container():
        manifest = render(service_spec(placement=PLACEMENT), settings())
        assert '"audition-storage"' not in json.dumps(manifest)
        return manifest["spec"]["predictor"]["containers"][0]

    secret = {"name": "audition-storage-read"}
    assert container()["envFrom"] == [{"secretRef": secret | {"optional": True}}]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-writers")
    assert container()["envFrom"] == [{"secretRef": secret | {"optional": False}}]


@given(st.text('$({}).\\"Au0', min_size=1, max_size=30))
def test_a_specs_text_reaches_the_service_unexpanded(word):
    spec = service_spec(f"s3://{word}/$(HOME)", placement=PLACEMENT)
    text = passed_spec(render(spec, settings()))
    assert "$" not in text
    assert "{{" not in text
    assert ServiceSpec.model_validate_json(text) == spec


def test_a_spec_too_large_for_a_variable_is_refused():
    spec = service_spec("$" * 36_000, placement=PLACEMENT)
    with pytest.raises(RefusedError, match="too_large"):
        render(spec, settings())


def test_scratch_is_sized_from_preflight_and_in_memory_when_it_fits(tmp_path):
    convert = {"image": "convert:1", "memory_gb": 16, "max_memory_scratch_gb": 32}
    small, large = (checked_llama(s, tmp_path / s).recipes["model"] for s in ("8B", "70B"))

    def sized(recipe, **changes):
        found = job_variables(recipe, settings(convert=convert, **changes))
        return found["scratch_volume"], found["resources"]["requests"]

    volume, requests = sized(small)  # 16.1 GB down, 9.2 GB up, and 2 GB to spare.
    assert (volume["emptyDir"]["medium"], requests["nvidia.com/gpu"]) == ("Memory", "1")
    assert gigabytes(requests["memory"]) == pytest.approx(16 + 27.3, abs=0.2)
    volume, requests = sized(large)
    assert "medium" not in volume["emptyDir"]
    assert gigabytes(requests["memory"]) == pytest.approx(16, abs=0.01)
    assert gigabytes(requests["ephemeral-storage"]) == pytest.approx(141.1 + 73.7 + 2, abs=0.2)
    volume, requests = sized(small, cache_claim="cache")
    assert volume["persistentVolumeClaim"] == {"claimName": "cache"}
    assert gigabytes(requests["memory"]) == pytest.approx(16, abs=0.01)


def test_weights_that_are_only_copied_take_no_gpu(tmp_path):
    recipe = checked_llama("8B", tmp_path, quantization="none").recipes["model"]
    variables = job_variables(recipe, settings(simulated_gpus=False))
    assert "nvidia.com/gpu" not in variables["resources"]["limits"]
    assert variables["given_gpus"] == "0"


@pytest.mark.parametrize(("pool", "section"), [(CPU_POOL, "flows"), (GPU_POOL, "convert")])
def test_prefects_worker_carries_every_setting_into_the_job(pool, section, stack):
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration

    toleration = {"key": "team", "value": "7", "effect": "NoSchedule"}
    pods = {"image": "own:1", "node_selector": {"pool": "own"}, "tolerations": [toleration]}
    real_gpus = {"runtime_class_name": "nvidia", "simulated_gpus": False}
    template = pool_templates(settings(**{section: pods | {"cpu": 3}}, **real_gpus))[pool]
    configuring = KubernetesWorkerJobConfiguration.from_template_and_values(template, {})
    with stack.as_prefect_user():
        job = asyncio.run(configuring).job_manifest
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert "{{" not in json.dumps(job)
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"pool": "own"}, [toleration])
    assert (pod["imagePullSecrets"], container["image"]) == ([{"name": "pull"}], "own:1")
    assert container["resources"]["requests"]["cpu"] == "3000m"
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (pool == GPU_POOL)
    assert pod.get("runtimeClassName") == ("nvidia" if pool == GPU_POOL else None)
    assert {"name": GIVEN_GPUS_VARIABLE, "value": str(int(pool == GPU_POOL))} in container["env"]
    assert job["spec"]["ttlSecondsAfterFinished"] == 10
