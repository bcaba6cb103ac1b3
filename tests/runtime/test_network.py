"""The shipped NetworkPolicies, held against the labels that Audition gives its pods."""

import uuid

import pytest
import yaml

from audition.base.naming import ServiceId
from audition.records import Placement
from audition.runtime.inference_service import render
from audition.runtime.launchers.indexed_job import render_job
from audition.runtime.settings import ClusterSettings
from tests.support.artifacts import service_spec
from tests.support.cluster import cluster_settings
from tests.support.finetunes import unrunnable_spec
from tests.support.installation import MANIFESTS
from tests.support.network import Pod, admitted

SCRAPER = {"audition/metrics-scraper": "true"}
ITS_CALLERS = {"audition-gateway", "audition-workers", "flow", "scraper"}


def shipped(kind):
    for folder in (MANIFESTS / name for name in ("base", "prefect-server", "node-cache")):
        for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]:
            documents = yaml.safe_load_all((folder / name).read_text())
            yield from (each for each in documents if each["kind"] == kind)


@pytest.fixture
def pods(tmp_path):
    settings = ClusterSettings(**cluster_settings("example.com/audition:1"))
    placement = Placement(gpu_class="small", gpu_count=1, bytes_per_gpu=1, engine_share=0.9)
    flow = {"prefect.io/flow-run-id": str(uuid.uuid4())}
    return {
        **{d["metadata"]["name"]: Pod.of(d["spec"]["template"]) for d in shipped("Deployment")},
        "keeper": Pod.of(next(shipped("DaemonSet"))["spec"]["template"]),
        **{
            purpose: Pod.of(
                render(service_spec(placement=placement, id=ServiceId("m", 1, purpose)), settings)
            )
            for purpose in ("chat", "profiler")
        },
        "training": Pod.of(render_job(unrunnable_spec(tmp_path), settings, 60)["spec"]["template"]),
        "flow": Pod(flow),
        "scraper": Pod(SCRAPER, "monitoring", SCRAPER),
        "beside the scraper": Pod({}, "monitoring", SCRAPER),
        "self-styled scraper": Pod(SCRAPER, "default"),
        "another team's flow": Pod(flow, "default"),
        "stranger": Pod({}),
        "activator": Pod({}, "knative-serving"),
    }


@pytest.fixture
def policies():
    return list(shipped("NetworkPolicy"))


@pytest.mark.parametrize("purpose", ["chat", "profiler"])
def test_a_service_admits_only_its_callers(policies, pods, purpose):
    assert admitted(policies, pods[purpose], pods) == ITS_CALLERS


def test_knative_may_reach_only_the_services_that_it_runs(policies, pods):
    revision = Pod(pods["chat"].labels | {"serving.knative.dev/revision": "m-v1-predictor-00001"})
    assert admitted(policies, revision, pods) == ITS_CALLERS | {"activator"}


def test_training_pods_admit_only_each_other(policies, pods):
    assert admitted(policies, pods["training"], pods) == {"training"}


def test_a_caches_keeper_admits_only_flows(policies, pods):
    assert admitted(policies, pods["keeper"], pods) == {"flow"}


def test_prefect_admits_no_pod_that_runs_a_submitters_model(policies, pods):
    refused = pods.keys() - admitted(policies, pods["prefect"], pods)
    assert refused == {"chat", "profiler", "training", "keeper"}
