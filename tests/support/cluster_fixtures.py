"""The options and fixtures of the tests that are marked `cluster`."""

import socket

import pytest

from tests.support import cluster, kserve, servers
from tests.support.hub import LoopbackHub
from tests.support.installation import (
    BUCKET,
    MANIFESTS,
    METRICS_TOKEN,
    NODE_CACHE,
    Installation,
    secret,
    services_policy,
)
from tests.support.scripted import ScriptedJudge, served


def pytest_addoption(parser):
    group = parser.getgroup("cluster")
    group.addoption("--kubeconfig", help="of a throwaway cluster with KServe's CRD, no controller")
    group.addoption("--node-ip", help="an address of this machine that its pods can reach")
    group.addoption("--image", help="this checkout's images, as REGISTRY/audition-{}:TAG")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (kubernetes := getattr(item, "funcargs", {}).get("kubernetes")):
        report.sections.append(("the cluster", kubernetes.describe()))
    return report


@pytest.fixture(scope="session")
def cluster_options(pytestconfig):
    options = {name: pytestconfig.getoption(name) for name in ("kubeconfig", "node_ip", "image")}
    if not all(options.values()):
        pytest.skip("no cluster was named: use `make test-cluster`")
    return options


@pytest.fixture(scope="session")
def node_minio(cluster_options, tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio"), cluster_options["node_ip"]) as server:
        yield server


@pytest.fixture(scope="session")
def read_only_keys(node_minio):
    policy = services_policy(BUCKET)
    # The runtimes' contract has a bucket of its own.
    policy["Statement"].append(
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::contract/*"}
    )
    return node_minio.keys_limited_to(policy)


@pytest.fixture(scope="session")
def kubernetes(cluster_options, node_minio, read_only_keys, tmp_path_factory):
    """With the shipped namespace and accounts, the store's keys, and the stand-in controller."""
    folder = tmp_path_factory.mktemp("cluster")
    with cluster.connected(cluster_options["kubeconfig"], folder) as kubernetes:
        if kubernetes.kubectl("get", "namespace", cluster.NAMESPACE, "--ignore-not-found"):
            pytest.fail(f"That cluster has a namespace {cluster.NAMESPACE}. Use an empty one.")
        for name in ("namespace", "accounts"):
            kubernetes.kubectl("apply", "-f", MANIFESTS / f"base/{name}.yaml")
        kubernetes.kubectl("apply", "-f", MANIFESTS / "without-kserve/role.yaml")
        try:
            kubernetes.apply(
                secret("audition-storage", node_minio.keys),
                secret("audition-storage-read", read_only_keys),
                secret("audition-metrics", {"token": METRICS_TOKEN}),
            )
            with kserve.controller(kubernetes):
                yield kubernetes
        finally:
            kubernetes.kubectl("delete", "namespace", cluster.NAMESPACE, "--wait=false")
            kubernetes.kubectl("delete", "pv", "-l", "audition/test", "--wait=false")
            caches = (NODE_CACHE, f"{NODE_CACHE}-owner")
            kubernetes.kubectl("delete", "pv", *caches, "--ignore-not-found", "--wait=false")


@pytest.fixture(scope="session")
def installation(cluster_options, kubernetes, node_minio, tmp_path_factory):
    host, folder = cluster_options["node_ip"], tmp_path_factory.mktemp("installation")
    with (
        servers.postgres(host) as postgres,
        LoopbackHub(host) as hub,
        served(ScriptedJudge().asgi, socket.create_server((host, 0))) as judge_url,
    ):
        installed = Installation(
            kubernetes, folder, cluster_options["image"], postgres, node_minio, hub, judge_url
        )
        yield installed
        installed.registry.database.close()
