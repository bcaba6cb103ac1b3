"""Real workers, pods, PostgreSQL and MinIO, under the shipped manifests and roles."""

import json
import re
import threading

import httpx
import pytest
from botocore.exceptions import ClientError
from prefect.deployments import run_deployment

from audition import Client
from audition.runtime.pods import newest
from tests.support.cluster import NAMESPACE
from tests.support.installation import BUCKET, METRICS_TOKEN, NODE_CACHE, PASSWORD, volume
from tests.support.models import save, tiny
from tests.support.network import Pod, admitted
from tests.support.servers import Minio
from tests.support.stack import eventually, run_cli

pytestmark = pytest.mark.cluster

PATIENCE = 300
HEAD_STARTS = "audition/head-start"


def publish(installation, folder, repo, model, **options):
    """Returns the names of its weights files."""
    installation.hub.publish(repo, save(model, folder / repo, **options))
    return sorted(path.name for path in (folder / repo).glob("*.safetensors"))


def held_back(installation, repo, name, requests=1):
    """The file's first downloads hang until the event is set. A client gives each 10 s."""
    installation.hub.faults[repo, name] = [gate := threading.Event()] * requests
    return gate


def wait_for_download(installation, repo, name):
    eventually(lambda: installation.hub.downloads[repo, name], PATIENCE)


def nothing_is_left(installation):
    kubernetes = installation.kubernetes
    eventually(lambda: not kubernetes.find("jobs"), PATIENCE)
    assert kubernetes.find("inferenceservices") == []

    def apps(kind):
        found = (each["metadata"] for each in kubernetes.find(kind))
        return sorted(m.get("labels", {}).get("app.kubernetes.io/name", m["name"]) for m in found)

    assert apps("services") == ["audition-gateway", "prefect"]
    own = ["audition-gateway", "audition-workers", "prefect"]
    assert apps("deployments") == apps("replicasets") == own
    eventually(lambda: apps("pods") == sorted([*own, NODE_CACHE]))
    eventually(lambda: not copies_on_the_node(kubernetes))
    # Prefect's own results stay: its cache of checks, and one for each deploy that has failed.
    assert [key for key in installation.minio.keys_in(BUCKET) if key[:8] != "results/"] == []
    assert installation.registry.slots.gpus_in_use() == 0


def copies_on_the_node(kubernetes):
    listed = kubernetes.kubectl("exec", f"daemonset/{NODE_CACHE}", "--", "ls", "/cache")
    return set(listed.split()) - {"lock"}


def has_a_head_start(kubernetes, run_pod):
    """Returns its Job's id, once it has fetched the reward model's shards."""

    def fetching():
        for pod in kubernetes.find("pods", HEAD_STARTS):
            if "Fetched the" in kubernetes.kubectl("logs", pod["metadata"]["name"], check=False):
                return pod
        return None

    (container,) = eventually(fetching, PATIENCE)["spec"]["containers"]
    assert "serving" in container["image"]
    assert "nvidia.com/gpu" not in container["resources"]["limits"]
    (job,) = (each["metadata"] for each in kubernetes.find("jobs", HEAD_STARTS))
    assert [owner["uid"] for owner in job["ownerReferences"]] == [run_pod["metadata"]["uid"]]
    return job["uid"]


def fetched_on_its_preferred_node(kubernetes, pod):
    """Returns the bytes that the service's pod has downloaded of each artifact."""
    affinity = pod["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    assert term["preference"]["matchFields"][0]["values"] == [pod["spec"]["nodeName"]]
    log = kubernetes.kubectl("logs", pod["metadata"]["name"])
    return [int(size) for size in re.findall(r"after fetching (\d+) bytes", log)]


def cannot_write_to_the_store(kubernetes, service, minio):
    """With the keys that the service's own container has."""
    printed = kubernetes.kubectl("exec", service["metadata"]["name"], "--", "env")
    environment = dict(line.partition("=")[::2] for line in printed.splitlines())
    assert environment["AUDITION_METRICS_TOKEN"] == METRICS_TOKEN
    assert minio.keys["AWS_SECRET_ACCESS_KEY"] not in printed
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    client = Minio(minio.url, {name: environment[name] for name in names}).client()
    for change in (client.put_object, client.delete_object):
        with pytest.raises(ClientError, match="AccessDenied"):
            change(Bucket=BUCKET, Key=minio.keys_in(BUCKET)[0])


def only_its_callers_are_admitted(kubernetes, service, flow):
    pods = {"service": Pod.of(service), "flow": Pod.of(flow)}
    for name in ("audition-gateway", "audition-workers", "prefect"):
        pods[name] = Pod.of(kubernetes.pod(f"app.kubernetes.io/name={name}"))
    policies, callers = kubernetes.find("networkpolicies"), {"audition-gateway", "audition-workers"}
    assert admitted(policies, pods["service"], pods) == {"flow", *callers}
    assert admitted(policies, pods["prefect"], pods) == pods.keys() - {"service"}


def test_a_deploy_outlives_its_pod_and_the_next_waits_for_its_gpu(installation, tmp_path):
    kubernetes, repo, first, second = installation.kubernetes, "a/chat", "a-chat_v1", "a-chat_v2"
    (weights,) = publish(installation, tmp_path, repo, tiny(seed=1))
    publish(installation, tmp_path, "a/reward", tiny("gpt2", labels=1))
    gate = held_back(installation, repo, weights, requests=30)
    formatter = {"response_template": "$(AWS_SECRET_ACCESS_KEY) {{.Name}} {bot_name}:"}
    submission = {"model_repo": repo, "reward_repo": "a/reward", "formatter": formatter}
    with installation.as_prefect_user():
        run = run_deployment("deploy/deploy", parameters={"submission": submission}, timeout=0)

    wait_for_download(installation, repo, weights)
    (conversion,) = installation.runs(f"{first}-model")
    (pod,) = kubernetes.pods_of_run(conversion["id"])
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert pod["spec"]["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    assert "nvidia.com/gpu" in [each["key"] for each in pod["spec"]["tolerations"]]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    assert volumes.keys() == {"tmp", "scratch"}  # And so no token.
    assert volumes["scratch"]["emptyDir"]["medium"] == "Memory"
    manifests = json.dumps(kubernetes.find("jobs"))
    database = installation.environment["AUDITION_DATABASE_URL"]
    for secret in (PASSWORD, database, installation.minio.keys["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in manifests

    (doomed,) = kubernetes.pods_of_run(run.id)
    head_start = has_a_head_start(kubernetes, doomed)
    kubernetes.delete("pods", doomed["metadata"]["name"])
    eventually(
        lambda: installation.api.call("GET", f"/flow_runs/{run.id}")["run_count"] == 2, PATIENCE
    )
    eventually(lambda: head_start not in json.dumps(kubernetes.find("pods", HEAD_STARTS)))
    assert has_a_head_start(kubernetes, newest(kubernetes.pods_of_run(run.id))) != head_start
    gate.set()
    record = installation.settled(first)
    assert (record.status, record.error) == ("deployed", None)
    assert len(installation.registry.records.find()) == 1
    assert [each["run_count"] for each in installation.runs(f"{first}-model")] == [1]
    assert len(kubernetes.find("inferenceservices")) == 1
    assert (record.stress.failed, record.placement.gpu_class) == (0, "small")
    stored = installation.minio.keys_in(BUCKET)
    assert f"{record.artifact_uri}/manifest.json".removeprefix(f"s3://{BUCKET}/") in stored
    assert any(key.startswith("results/inspect-") for key in stored)
    assert f"Wrote {weights}." in [entry["message"] for entry in installation.cli("logs", first)]
    shown = installation.api.call("GET", "/artifacts/a-chat-v1-service/latest")
    assert "kind: InferenceService" in shown["data"]
    its_pods = f"serving.kserve.io/inferenceservice={record.service.id}"
    service = kubernetes.pod(its_pods)
    cannot_write_to_the_store(kubernetes, service, installation.minio)
    only_its_callers_are_admitted(kubernetes, service, doomed)
    eventually(lambda: not kubernetes.find("jobs", HEAD_STARTS))
    _, of_reward = fetched_on_its_preferred_node(kubernetes, service)
    files = installation.minio.client().list_objects_v2(
        Bucket=BUCKET, Prefix=record.reward_artifact_uri.removeprefix(f"s3://{BUCKET}/")
    )
    small = [
        f for f in files["Contents"] if not f["Key"].endswith((".safetensors", "manifest.json"))
    ]
    assert of_reward == sum(file["Size"] for file in small)

    unaware = installation.environment | {"AUDITION_DATABASE_URL": ""}
    assert "cannot see a registry here" in run_cli("list", home=tmp_path, env=unaware).stderr

    # From inside the cluster, as the manual has it.
    chat = ("exec", "deployment/audition-workers", "--", "audition", "chat", first, "Hi", "--json")
    reply = json.loads(kubernetes.kubectl(*chat))
    assert reply["model_input"].endswith("$(AWS_SECRET_ACCESS_KEY) {{.Name}} Bot:")
    assert len(reply["candidates"]) == 8
    key = installation.cli("keys", "create", "operator", "--role", "admin")["key"]
    remote = Client(f"http://audition-gateway.{NAMESPACE}.svc.cluster.local:8000", key)
    assert remote.chat(first, "Hi").model_input == reply["model_input"]

    # Its follow-ups. The budget has no GPU for a profiler, which harms nothing else.
    runs = installation.followed_up(first)
    assert (runs["evaluate"].state, runs["profile"].error.code) == ("done", "no_spare_gpus")
    shown = installation.cli("show", first)
    assert [(s["samples"], s["judge"]) for s in shown["scores"].values()] == [(2, "scripted")] * 3

    # Without the reward model, it needs another service.
    installation.cli("resubmit", first, "--set=reward_repo=", "--no-wait", "--no-follow-ups")
    eventually(lambda: installation.registry.records.get(second).queue_position, PATIENCE)
    waiting = installation.cli("show", second)
    assert (waiting["status"], waiting["queue_position"]) == ("pending", 1)
    assert len(kubernetes.find("inferenceservices")) == 1
    assert remote.deactivate(first).status == "inactive"
    assert kubernetes.find("pods", its_pods) == []
    assert installation.settled(second).status == "deployed"
    assert installation.runs(f"{second}-model") == []

    block = "/block_types/slug/audition-kserve-services/block_documents/name/default"
    block = installation.api.call("GET", block)["id"]
    installation.api.call("PATCH", f"/block_documents/{block}", {"data": {"gpu_budget": 2}})
    assert len(installation.cli("profile", second)["profile"]["levels"]) == 2
    names = {each["metadata"]["name"] for each in kubernetes.find("inferenceservices")}
    name = installation.registry.records.get(second).service.id
    assert (names, installation.registry.slots.gpus_in_use()) == ({name}, 1)

    # An InferenceService that someone deletes comes back.
    kubernetes.delete("inferenceservices", name)
    repairs = installation.cli("reconcile")["actions"]
    assert [(each["action"], each["target"]) for each in repairs] == [("restart", second)]
    restarted = installation.cli("show", second)
    assert (restarted["status"], restarted["gpu_seconds"] > 0) == ("deployed", True)

    assert installation.cli("redeploy", first)["status"] == "deployed"
    assert remote.chat(first, "Hi").model_input == reply["model_input"]
    assert fetched_on_its_preferred_node(kubernetes, kubernetes.pod(its_pods)) == [0, 0]
    assert len(copies_on_the_node(kubernetes)) == 2
    assert "Readying a node" not in json.dumps(installation.cli("logs", second))

    for submission_id in (first, second):
        assert installation.cli("teardown", submission_id)["status"] == "torndown"
    nothing_is_left(installation)


@pytest.mark.long
def test_each_replica_knows_a_new_variant_and_a_chat_wakes_their_parked_service(
    installation, tmp_path
):
    kubernetes, registry = installation.kubernetes, installation.registry
    two = {"min_replicas": 2, "max_replicas": 2}
    installation.set_up(services=two, gpu_budget=2)
    publish(installation, tmp_path, "f/shared", tiny(seed=7))
    first = installation.cli("deploy", "f/shared", "--set=quantization=none", "--no-follow-ups")
    label = f"serving.kserve.io/inferenceservice={first['service']['id']}"

    def replicas(but=None):
        found = kubernetes.find("pods", label)
        states = [(pod, pod["status"].get("containerStatuses", [{}])[0]) for pod in found]
        ready = [
            pod for pod, state in states if state.get("ready") and pod["metadata"]["name"] != but
        ]
        return ready if len(ready) == 2 else None

    def asked(record, pods):
        secret = record["endpoint"].rpartition("/")[2]
        urls = (f"http://{pod['status']['podIP']}:8080/{secret}/chat" for pod in pods)
        return [httpx.post(url, json={"seed": 1}, trust_env=False, timeout=60) for url in urls]

    def knows_the_variant(pods):
        replies = [each.raise_for_status().json() for each in asked(second, pods)]
        return replies[0] == replies[1] and len(replies[0]["candidates"]) == 3

    before = eventually(replicas, PATIENCE)
    second = installation.cli(
        "resubmit", first["submission_id"], "--set=best_of=3", "--no-follow-ups"
    )
    assert (second["service"], registry.slots.gpus_in_use()) == (first["service"], 2)
    assert knows_the_variant(before)
    kubernetes.delete("pods", doomed := before[0]["metadata"]["name"])
    after = eventually(lambda: replicas(but=doomed), PATIENCE)
    assert knows_the_variant(after)
    installation.cli("deactivate", first["submission_id"])
    eventually(lambda: [each.status_code for each in asked(first, after)] == [401, 401])
    assert knows_the_variant(after)

    key = installation.cli("keys", "create", "waker", "--role", "admin")["key"]
    remote = Client(f"http://audition-gateway.{NAMESPACE}.svc.cluster.local:8000", key)
    installation.cli("config", "set", "services.idle_minutes=0.01")
    eventually(lambda: registry.slots.gpus_in_use() == 0, PATIENCE)
    assert (kubernetes.find("inferenceservices"), remote.services()[0].state) == ([], "parked")
    installation.cli("config", "set", "services.idle_minutes=60")
    assert len(remote.chat(second, "Hi").candidates) == 3

    installation.cli("teardown", first["submission_id"], second["submission_id"])
    installation.set_up()
    nothing_is_left(installation)


@pytest.mark.long
def test_with_a_cache_volume_a_retried_pod_keeps_its_downloads(installation, tmp_path):
    kubernetes, repo = installation.kubernetes, "b/sharded"
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    kubernetes.apply(
        volume("cache", tmp_path / "cache", "ReadWriteMany"),
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "cache"},
            "spec": claim,
        },
    )
    # A service that can never start ends this deploy early, and is a case of its own.
    installation.set_up(
        cache_claim="cache", services={"image": "localhost/absent:1"}, pod_start_deadline_seconds=15
    )
    *early, last = publish(installation, tmp_path, repo, tiny(seed=2), max_shard_size="200KB")
    gate = held_back(installation, repo, last)
    submission_id = installation.cli("deploy", repo, "--no-wait")["submission_id"]
    wait_for_download(installation, repo, last)
    eventually(lambda: len(list(tmp_path.glob("cache/*/source/*/*.safetensors"))) == len(early))
    (run,) = installation.runs(f"{submission_id}-model")
    kubernetes.delete("pods", kubernetes.pods_of_run(run["id"])[0]["metadata"]["name"])
    eventually(lambda: installation.api.run_state(run["id"]).type != "RUNNING", PATIENCE)
    gate.set()

    record = installation.settled(submission_id)
    assert installation.runs(f"{submission_id}-model")[0]["run_count"] == 2
    assert early
    assert [installation.hub.downloaded(repo)[name] for name in early] == [1] * len(early)
    assert record.artifact_uri
    assert (record.error.code, record.error.kind) == ("image_pull_failed", "platform")
    assert kubernetes.find("inferenceservices") == []
    installation.cli("teardown", submission_id)
    nothing_is_left(installation)
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.long
def test_a_pod_that_asks_for_more_gpus_than_exist_fails_by_its_deadline(installation, tmp_path):
    installation.set_up(convert={"gpus": 64}, pod_start_deadline_seconds=5)
    publish(installation, tmp_path, "c/greedy", tiny(seed=3))
    assert installation.cli("check", "c/greedy")["placement"]["gpu_class"] == "small"
    error = installation.cli("deploy", "c/greedy", status=1)["error"]
    assert (error["code"], error["kind"]) == ("pod_unschedulable", "platform")
    for said in ("nvidia.com/gpu 64", "Insufficient nvidia.com/gpu", "deadline of 5 s"):
        assert said in error["message"]
    assert "submission is not at fault" in error["fix"]
    assert [run["state_type"] for run in installation.runs("c-greedy_v1-model")] == ["CANCELLED"]
    nothing_is_left(installation)


@pytest.mark.long
def test_doctor_runs_the_selftest_in_the_convert_image_on_the_gpu_pool(installation):
    installation.set_up()
    installation.hub.publish("distilbert/distilgpt2", save(tiny(), installation.folder / "known"))
    found = {
        each["part"]: each["ok"] for each in installation.cli("doctor", "--gpu", status=1)["checks"]
    }
    assert {"selftest: quantize gptq-w4", "selftest: training in 8 bits"} <= found.keys()
    # The tests have paused the schedules, and their GPUs are simulated.
    assert [part for part, ok in found.items() if not ok] == ["deployments", "selftest"]
    nothing_is_left(installation)


@pytest.mark.long
def test_a_pod_that_cannot_see_its_gpu_fails_before_it_downloads(installation, tmp_path):
    installation.set_up(simulated_gpus=False)
    (weights,) = publish(installation, tmp_path, "d/blind", tiny(seed=5))
    error = installation.cli("deploy", "d/blind", status=1)["error"]
    assert (error["code"], error["kind"]) == ("gpu_not_visible", "platform")
    assert not installation.hub.downloads["d/blind", weights]
    assert "needs 1 GPU" in json.dumps(installation.cli("doctor", "--gpu", status=1))
    installation.cli("teardown", "d-blind_v1")
    nothing_is_left(installation)


@pytest.mark.long
def test_without_kserve_a_models_whole_life_leaves_nothing(installation, tmp_path):
    kubernetes, name = installation.kubernetes, "e-plain_v1"
    installation.set_up(services={"mode": "Deployment"})
    publish(installation, tmp_path, "e/plain", tiny(seed=6))
    chat = ("exec", "deployment/audition-workers", "--", "audition", "chat", name, "Hi", "--json")
    for start in (("deploy", "e/plain", "--no-follow-ups"), ("redeploy", name)):
        assert installation.cli(*start)["status"] == "deployed"
        assert json.loads(kubernetes.kubectl(*chat))["candidates"]
        assert kubernetes.find("inferenceservices") == []
        pod = kubernetes.pod("audition/service")
        assert (fetched_on_its_preferred_node(kubernetes, pod) == [0]) == (start[0] == "redeploy")
        assert f"have services: {name}" in installation.set_up(status=2)["error"]["message"]
        assert installation.cli("deactivate", name)["status"] == "inactive"
        assert kubernetes.find("pods", "audition/service") == []
    installation.cli("teardown", name)
    installation.set_up()
    nothing_is_left(installation)
