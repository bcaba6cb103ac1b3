"""A cluster that the caller has named, reached as its administrator."""

import json
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.servers import free_port, program, running

NAMESPACE = "audition"
_GROUPS = {
    "inferenceservices": "apis/serving.kserve.io/v1beta1",
    "jobs": "apis/batch/v1",
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}


def cluster_settings(image):
    """Small pods for a small node, whose GPUs exist only for the scheduler.

    A `{}` in `image` stands for flows, convert or serving.
    """
    flows, convert, serving = map(image.format, ("flows", "convert", "serving"))
    on_gpus = {"node_selector": {"nvidia.com/gpu.present": True}}
    return {
        "flows": {"image": flows, "cpu": 0.05},
        "convert": {"image": convert, "cpu": 0.05, "memory_gb": 2, **on_gpus},
        "services": {"image": serving, "cpu": 0.05, "memory_gb": 2, "engine": "torch"},
        "training": {"cpu": 0.05, "memory_gb": 2, **on_gpus},
        "gpu_classes": [{"name": "small", "memory_gb": 24, **on_gpus}],
        "gpu_budget": 1,
        "simulated_gpus": True,
        "image_pull_secrets": ["pull"],
        "finished_job_ttl_seconds": 10,
    }


def kserve_block(kubernetes, image, account="audition-flow", mode="Standard", **changes):
    """The block as a flow's pod has it: with the token of that pod's account, and no more."""
    from prefect_kubernetes import KubernetesClusterConfig, KubernetesCredentials

    from audition.blocks import KServeServices

    config = json.loads(kubernetes.kubectl("config", "view", "--flatten", "--minify", "-o=json"))
    token = kubernetes.kubectl("create", "token", account).strip()
    config["users"][0]["user"] = {"token": token}
    named = KubernetesClusterConfig(config=config, context_name=config["current-context"])
    credentials = KubernetesCredentials(cluster_config=named)
    settings = cluster_settings(image)
    settings["services"]["mode"] = mode
    return KServeServices(**settings | changes, credentials=credentials)


class Kubernetes:
    def __init__(self, kubeconfig, http):
        self.kubeconfig, self.http = kubeconfig, http

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [program("kubectl"), "--kubeconfig", self.kubeconfig, "-n", NAMESPACE]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def apply(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-f", "-", stdin=json.dumps(listed))

    def path(self, kind, name=""):
        return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{NAMESPACE}/{kind}/{name}".rstrip("/")

    def find(self, kind, labels=""):
        response = self.http.get(self.path(kind), params={"labelSelector": labels})
        return response.raise_for_status().json()["items"]

    def pods_of_run(self, run_id):
        return self.find("pods", f"prefect.io/flow-run-id={run_id}")

    def pod(self, labels):
        (found,) = self.find("pods", labels)
        return found

    def delete(self, kind, name):
        self.http.delete(self.path(kind, name), params={"propagationPolicy": "Background"})

    def describe(self):
        """For the report of a test that has failed."""
        logs = [
            f"--- {name}\n"
            + self.kubectl("logs", name, "--all-containers", "--tail=40", check=False)
            for name in self.kubectl("get", "pods", "-o", "name").split()
        ]
        return "\n".join([self.kubectl("get", "pods,jobs,inferenceservices"), *logs])


@contextmanager
def connected(kubeconfig, folder):
    port = free_port("127.0.0.1")

    def is_up():
        try:
            return http.get("/version").is_success
        except httpx.HTTPError:
            return False

    proxy = [program("kubectl"), "--kubeconfig", kubeconfig, "proxy", f"--port={port}"]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
        running(proxy, folder / "proxy.log", is_up),
    ):
        yield Kubernetes(kubeconfig, http)
