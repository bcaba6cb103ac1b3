"""A fine-tune as two pods, with all that they share going through S3."""

import json
import time

import pytest

from audition.runtime.launchers.indexed_job import RUN_LABEL
from audition.runtime.settings import ClusterSettings
from audition.storage.s3 import S3Store
from tests.support.cluster import kserve_block
from tests.support.finetunes import NAME, unrunnable_spec, write_dialogues
from tests.support.installation import BUCKET, PASSWORD
from tests.support.models import save, tiny
from tests.support.network import Pod, admitted
from tests.support.stack import eventually

pytestmark = pytest.mark.cluster

PATIENCE = 600


def left_of_training(kubernetes):
    return [
        each for kind in ("jobs", "services", "pods") for each in kubernetes.find(kind, RUN_LABEL)
    ]


def restore_settings(installation):
    """Other tests leave their changes, and `audition setup` is slow."""
    block = "/block_types/slug/audition-kserve-services/block_documents/name/default"
    block = installation.api.call("GET", block)["id"]
    data = ClusterSettings(**installation.settings["kubernetes"]).model_dump(mode="json")
    installation.api.call("PATCH", f"/block_documents/{block}", {"data": data})


def test_two_pods_train_and_the_result_is_deployed_from_the_bucket(installation, tmp_path):
    kubernetes, store = installation.kubernetes, S3Store(installation.minio.client(), BUCKET)
    restore_settings(installation)
    installation.hub.publish("tuning/base", save(tiny(seed=4), tmp_path / "base"))
    store.put("artifacts/finetunes/uploads", write_dialogues(tmp_path / "rows.jsonl"))
    fields = {
        "base_model": "tuning/base",
        "dataset": f"s3://{BUCKET}/artifacts/finetunes/uploads/rows.jsonl",
        "formatter": {"response_template": "$(AWS_SECRET_ACCESS_KEY) {bot_name}:"},
        "load_in_bits": 8,
        "nodes": 2,
        "max_steps": 6,
        "checkpoint_steps": 3,
        "optimizer": {"learning_rate": 0.01},
        "submit": {"quantization": "none"},
    }
    (file := tmp_path / "finetune.json").write_text(json.dumps(fields))
    run_id = installation.cli("finetune", file, "--no-follow-ups", "--no-wait")["flow_run_id"]

    def has_ended():
        time.sleep(2)  # Answering would otherwise take the cores that the pods need.
        return installation.api.run_state(run_id).is_final

    eventually(lambda: has_ended() or len(left_of_training(kubernetes)) == 4, PATIENCE)
    running = left_of_training(kubernetes)
    everyone = {pod["metadata"]["name"]: Pod.of(pod) for pod in kubernetes.find("pods")}
    eventually(has_ended, PATIENCE)
    result = json.loads(installation.api.call("GET", "/artifacts/finetune-outcome/latest")["data"])
    assert result["error"] is None

    _, service, *pods = running
    assert service["spec"]["clusterIP"] == "None"
    policies, peers = kubernetes.find("networkpolicies"), {pod["metadata"]["name"] for pod in pods}
    prefect = Pod.of(kubernetes.pod("app.kubernetes.io/name=prefect"))
    assert admitted(policies, prefect, everyone).isdisjoint(peers)
    for pod in pods:
        assert admitted(policies, Pod.of(pod), everyone) == peers
        assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
        assert {each["name"] for each in pod["spec"]["volumes"]} == {"scratch", "tmp", "shm"}
    for secret in (PASSWORD, installation.minio.keys["AWS_SECRET_ACCESS_KEY"], "$(AWS"):
        assert secret not in json.dumps(running)
    assert left_of_training(kubernetes) == []
    assert result["loss_after"] < result["loss_before"]
    assert result["output_dir"].startswith(f"s3://{BUCKET}/artifacts/finetunes/models/")

    assert installation.settled(result["submission_id"]).status == "deployed"
    chat = ("audition", "chat", result["submission_id"], "Hi", "--json")
    reply = json.loads(kubernetes.kubectl("exec", "deployment/audition-workers", "--", *chat))
    assert reply["model_input"].endswith("$(AWS_SECRET_ACCESS_KEY) Bot:")
    installation.cli("teardown", result["submission_id"])
    assert store.read(result["output_dir"].removeprefix(f"s3://{BUCKET}/"), "manifest.json")
    store.delete("artifacts/finetunes")


def test_a_job_with_more_pods_than_fit_says_why_and_is_cleared_away(
    kubernetes, cluster_options, tmp_path
):
    image, spec = cluster_options["image"], unrunnable_spec(tmp_path, processes_per_node=3)
    block = kserve_block(kubernetes, image, "audition-finetune", pod_start_deadline_seconds=2)
    launcher = block.launcher()
    launcher.start(spec, 600, {})
    (job,) = kubernetes.find("jobs", RUN_LABEL)
    launcher.start(spec, 600, {})  # As a flow does whose pod was replaced.
    assert kubernetes.find("jobs", RUN_LABEL)[0]["metadata"]["uid"] == job["metadata"]["uid"]
    failure = eventually(
        lambda: (found := launcher.trouble(NAME)) and found.final and found
    ).failure
    assert (failure.code, "nvidia.com/gpu 3" in failure.message) == ("pod_unschedulable", True)
    launcher.clear(NAME)
    assert left_of_training(kubernetes) == []
