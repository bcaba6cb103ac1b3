"""Audition installed in a cluster as its manual says: Secrets, an overlay, `kubectl apply -k`."""

import copy
import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import yaml

from audition.prefect_api import PrefectApi
from audition.registry import Database, Registry
from tests.support.cluster import NAMESPACE, cluster_settings
from tests.support.stack import eventually, run_cli

MANIFESTS = Path(__file__).parents[2] / "docker/kubernetes"
PASSWORD = "operator:not-in-any-manifest"
METRICS_TOKEN = "for-the-scraper"
BUCKET = "audition-models"
NODE_CACHE = "audition-node-cache"


def secret(name, values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


def services_policy(bucket):
    """The S3 policy that the manual gives for services' keys."""
    return json.loads(_policy_under("Services' keys").replace("BUCKET", bucket))


def store_policy(bucket, prefix):
    """The S3 policy that the manual gives for the keys that write."""
    policy = _policy_under("The store's keys")
    return json.loads(policy.replace("BUCKET", bucket).replace("PREFIX", prefix))


def _policy_under(heading):
    manual = (MANIFESTS.parents[1] / "docs/how-to/kubernetes.md").read_text()
    return re.search(rf"## {heading}\n.*?```json\n(.*?)```", manual, re.DOTALL)[1]


def volume(name, folder, mode):
    """What a storage class would provide."""
    folder.mkdir()
    folder.chmod(0o777)
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": [mode],
        "hostPath": {"path": str(folder)},
        "claimRef": {"namespace": NAMESPACE, "name": name},
    }
    metadata = {"name": f"audition-test-{name}", "labels": {"audition/test": "volume"}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


class Installation:
    def __init__(self, kubernetes, folder, image, postgres, minio, hub, judge_url):
        self.kubernetes, self.folder, self.minio, self.hub = kubernetes, folder, minio, hub
        self.settings = {
            "storage": {"bucket": BUCKET, "endpoint_url": minio.url},
            "kubernetes": cluster_settings(image),
            "policy": {"stress_requests": 2},
            "evaluation": {"samples": 2},
            "profiler": {"concurrency_levels": [1, 2], "requests_per_level": 2},
            "judge": {"base_url": f"{judge_url}/v1", "model": "scripted"},
            "hub": {"endpoint": hub.url},
        }
        self.settings["kubernetes"]["services"]["node_cache_claim"] = NODE_CACHE
        self.environment = {
            "PREFECT_API_URL": f"http://prefect.{NAMESPACE}.svc.cluster.local:4200/api",
            "PREFECT_API_AUTH_STRING": PASSWORD,
            "AUDITION_DATABASE_URL": postgres.new_database(),
        }
        self._install(image, postgres.new_database().replace("://", "+asyncpg://"))
        self.registry = Registry(Database(self.environment["AUDITION_DATABASE_URL"]))
        with self._as_operator():
            self.api = PrefectApi(self.environment["PREFECT_API_URL"])
        self._pause_schedules()

    def cli(self, *arguments, status=0):
        env = self.environment | self.minio.keys
        done = run_cli(*arguments, "--json", home=self.folder / "home", env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return yaml.safe_load(done.stdout)

    def set_up(self, status=0, **changes):
        """Run `audition setup` again, with these changes to the `kubernetes` section."""
        settings = copy.deepcopy(self.settings)
        for name, value in changes.items():
            before = settings["kubernetes"].get(name)
            settings["kubernetes"][name] = before | value if isinstance(before, dict) else value
        (self.folder / "changed.yaml").write_text(yaml.safe_dump(settings))
        done = self.cli("setup", self.folder / "changed.yaml", status=status)
        self._pause_schedules()
        return done

    def runs(self, name):
        return self.api.call("POST", "/flow_runs/filter", {"flow_runs": {"name": {"any_": [name]}}})

    def settled(self, submission_id):
        def record():
            found = self.registry.records.get(submission_id)
            return found if found.status != "pending" else None

        return eventually(record, seconds=400)

    def followed_up(self, submission_id):
        def runs():
            found = self.registry.records.get(submission_id).follow_ups
            return found if [run.has_ended for run in found.values()] == [True] * 2 else None

        return eventually(runs, seconds=400)

    @contextmanager
    def as_prefect_user(self):
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: self.api.url, PREFECT_API_AUTH_STRING: PASSWORD}):
            yield

    @contextmanager
    def _as_operator(self):
        os.environ["PREFECT_API_AUTH_STRING"] = PASSWORD
        try:
            yield
        finally:
            del os.environ["PREFECT_API_AUTH_STRING"]

    def _pause_schedules(self):
        """Their Jobs would be taken for a test's leftovers."""
        for flow in ("reconcile", "auto-deactivate"):
            deployment = self.api.deployment(flow)
            assert len(deployment["schedules"]) == 1
            self.api.call("POST", f"/deployments/{deployment['id']}/pause_deployment")

    def _install(self, image, prefect_database):
        overlay = shutil.copytree(MANIFESTS, self.folder / "kubernetes") / "example"
        (overlay / "setup.yaml").write_text(yaml.safe_dump(self.settings))
        kustomization = yaml.safe_load((overlay / "kustomization.yaml").read_text())
        name, _, tag = image.format("flows").rpartition(":")
        kustomization["images"][0] |= {"newName": name, "newTag": tag}
        kustomization["components"] += ["../without-kserve", "../node-cache"]
        # Often, and whatever else fills this machine's disk.
        sweeps = ["--every=2", "--free-share=0"]
        patch = [{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": sweeps}]
        kustomization["patches"] = [{"target": {"kind": "DaemonSet"}, "patch": json.dumps(patch)}]
        (overlay / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        self.kubernetes.apply(
            volume("prefect", self.folder / "prefect", "ReadWriteOnce"),
            secret("audition-database", {"url": self.environment["AUDITION_DATABASE_URL"]}),
            secret("audition-prefect", {"auth-string": PASSWORD, "database-url": prefect_database}),
        )
        self.kubernetes.kubectl("apply", "-k", overlay)
        for name in ("deployment/audition-workers", f"daemonset/{NODE_CACHE}"):
            done = self.kubernetes.kubectl("rollout", "status", name, "--timeout=400s", check=False)
            assert "successfully" in done, self.kubernetes.describe()
