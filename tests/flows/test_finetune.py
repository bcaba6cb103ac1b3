"""The finetune flow on the embedded stack, with real torchruns and a tiny model."""

import base64
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from audition.base.processes import LOOPBACK
from audition.runtime.launchers.local import JOB_VARIABLE
from audition.storage.folder import remove_folder
from audition.storage.manifest import verify
from tests.support.finetunes import write_dialogues
from tests.support.stack import eventually

pytestmark = pytest.mark.slow

PATIENCE = 300


@pytest.fixture
def fields(stack, publish, tmp_path, leaves_nothing):
    publish("tuning/base")
    yield {"base_model": "tuning/base", "dataset": str(write_dialogues(tmp_path / "rows.jsonl"))}
    remove_folder(stack.home / "artifacts/finetunes")


def job(stack):
    return [process for process in stack.processes() if JOB_VARIABLE in process.info["environ"]]


def prepared(stack):
    return list(stack.home.rglob("*.arrow"))


def listening(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return addresses


def of_run(stack, kind, run_id):
    return stack.post(f"/{kind}/filter", {kind: {"flow_run_id": {"any_": [run_id]}}})


def test_a_killed_rank_is_resumed_and_the_result_is_deployed_and_outlives_its_teardown(
    stack, fields, tmp_path
):
    nodes = 1 if torch.cuda.device_count() == 1 else 2  # Ranks do not share a GPU.
    fields |= {"nodes": nodes, "max_steps": 100, "checkpoint_steps": 10, "formatter": "chatml"}
    fields |= {"optimizer": {"learning_rate": 0.01}, "submit": {"quantization": "none"}}
    (file := tmp_path / "finetune.json").write_text(json.dumps(fields))
    finetunes = stack.home / "artifacts/finetunes"
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(stack.cli, "finetune", file, "--no-follow-ups")
        checkpoint = "runs/*/checkpoints/*/manifest.json"
        eventually(lambda: command.done() or list(finetunes.glob(checkpoint)), PATIENCE)
        processes = job(stack)
        assert listening(processes) == {LOOPBACK}, command.done() and command.result()
        # A rank's template worker has the rank's variables too.
        of_rank = [p for p in processes if p.info["environ"].get("RANK") == str(nodes - 1)]
        (rank,) = [each for each in of_rank if each.parent() not in of_rank]
        rank.kill()
        assert list(finetunes.glob("models/*")) == []
        result = command.result()

    assert 10 <= result["resumed_from"] < result["steps"] == 100
    assert result["loss_after"] < result["loss_before"]
    assert (job(stack), list(finetunes.glob("runs/*")), prepared(stack)) == ([], [], [])
    logs = of_run(stack, "logs", result["flow_run_id"])
    lines = Counter(entry["message"] for entry in logs if entry["name"].endswith(".finetune"))
    assert sum(line.startswith("Attempt 1 failed") for line in lines) == 1
    assert [count for line, count in lines.items() if "100 of 100" in line] == [1]
    shown = {
        each["type"]: each["data"] for each in of_run(stack, "artifacts", result["flow_run_id"])
    }
    assert shown["progress"] == 100
    last_point = rb"<use [^>]* fill="  # The axes' ticks are markers too, but have no fill.
    assert re.search(last_point, base64.b64decode(shown["image"].partition(",")[2]))

    record = stack.client.show(result["submission_id"])
    assert (record.status, record.model_repo) == ("deployed", result["output_dir"])
    assert stack.client.chat(record, "What is 7?").model_input.endswith(
        "<|im_start|>assistant\nBot:"
    )
    stack.client.teardown(record)
    assert Path(result["output_dir"]).parent == finetunes / "models"
    verify(Path(result["output_dir"]))


def test_bad_input_launches_nothing_and_an_interrupted_job_leaves_nothing(stack, fields, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    submit = {"generation_params": {"max_input_tokens": 5000}}
    bad = {"output_dir": tmp_path / "taken", "submit": submit}
    refused = stack.client.finetune(fields | bad).error
    assert [problem.code for problem in refused.problems] == ["output_exists", "context_exceeded"]

    run_id = stack.client.finetune(fields | {"max_steps": 10**6}, wait=False).flow_run_id
    eventually(lambda: job(stack), PATIENCE)
    assert prepared(stack)
    queued = stack.client.finetune(fields, wait=False)

    def cancel_the_queued(line):
        assert line.endswith("waits for another fine-tune to end.")
        stack.api.cancel_run(queued.flow_run_id)

    assert stack.client.follow_finetune(queued, cancel_the_queued).error.code == "cancelled"
    said = stack.cli("cancel", stack.api.run_state(run_id).run_name)
    cancelled = stack.api.run_state(run_id)
    assert (cancelled.type, said["error"]["code"]) == ("CANCELLED", "cancelled")
    eventually(lambda: not job(stack) and not list(stack.home.glob("scratch/finetune-*")))
    eventually(lambda: not prepared(stack))

    changed = stack.client.finetune(fields | {"max_steps": 1}, resume=cancelled.run_name)
    assert (changed.error.code, "max_steps" in changed.error.message) == ("cannot_resume", True)
    with stack.policy(train_deadline_seconds=2):
        lines = []
        late = stack.client.finetune(
            fields | {"max_steps": 10**6}, resume=cancelled.run_name, on_line=lines.append
        )
    assert (late.name, late.error.code) == (cancelled.run_name, "deadline_exceeded")
    assert any(line.startswith("Launched") for line in lines)
    assert (job(stack), prepared(stack)) == ([], [])
