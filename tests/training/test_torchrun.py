"""Two nodes under torchrun, which share nothing but the store."""

import subprocess
import sys
import uuid
from collections import Counter

import psutil
import pytest
import torch

from audition.base.errors import RefusedError
from audition.checkpoint.reading.source import HubAccess
from audition.storage.address import StoreAddress
from audition.storage.manifest import verify
from audition.storage.s3 import S3Store
from audition.training.output import refuse_occupied
from audition.training.reports import Reports
from audition.training.spec import ENTRY_POINT
from tests.support.models import checked, save, tiny
from tests.support.stack import eventually
from tests.training.jobs import dialogues, nodes, specified

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="Ranks do not share a GPU.")

STEPS = 80
FIELDS = {"nodes": 2, "load_in_bits": 8, "max_steps": STEPS, "checkpoint_steps": 5}


def killed_and_resumed(spec, reports, folder, is_unwritten, **environment):
    def has_a_checkpoint():
        assert started[0].poll() is None, (folder / "first" / "log").read_text()
        return (reports.place / "checkpoints").read("steps.json")

    with nodes(spec, folder / "first", **environment) as started:
        eventually(has_a_checkpoint, 240)
        for rank in psutil.Process(started[1].pid).children():
            rank.kill()
        assert all(node.wait(120) for node in started)
    assert reports.result() is None
    assert (reports.failure().code, reports.failure().kind) == ("rank_lost", "transient")
    assert is_unwritten()

    with nodes(spec, folder / "second", **environment) as started:
        statuses = [node.wait(300) for node in started]
    log = (folder / "second" / "log").read_text()
    assert statuses == [0, 0], log
    result, progress = reports.result(), reports.progress()
    assert reports.failure() is None
    assert 5 <= result.resumed_from < STEPS
    assert [point.step for point in result.curve] == list(range(1, STEPS + 1))
    assert result.after.loss < result.before.loss - 1
    assert list(Counter(result.adapter_digests).values()) == [2]
    assert (progress.stage, progress.step, progress.curve) == ("done", STEPS, result.curve)

    lines = log.splitlines()
    assert len(set(lines)) == len(lines)
    assert lines[-5:] == progress.lines[-5:]
    assert f"Resuming from step {result.resumed_from} of {STEPS}." in lines
    assert sum(line.startswith("Step ") for line in lines) == STEPS - result.resumed_from


@pytest.mark.slow
@pytest.mark.long
def test_a_killed_rank_leads_to_a_resume_and_to_one_whole_output(tmp_path, llama):
    out = tmp_path / "models" / "out"
    spec = specified(tmp_path, llama, dialogues(100), output_dir=out, **FIELDS)
    killed_and_resumed(spec, Reports.of(spec), tmp_path, lambda: not out.parent.exists())
    verify(out)
    assert checked(out).problems == []

    written = (out / "manifest.json").stat().st_mtime_ns
    (file := tmp_path / "spec.json").write_text(spec.model_dump_json())
    again = [sys.executable, "-m", ENTRY_POINT, "--spec", file, "--scratch", tmp_path / "again"]
    assert subprocess.check_output(again) == b""
    assert (out / "manifest.json").stat().st_mtime_ns == written


@pytest.mark.slow
@pytest.mark.long
def test_an_error_of_every_rank_is_told_once_with_its_fix(tmp_path):
    base = save(tiny(), tmp_path / "base")
    spec = specified(tmp_path, base, dialogues(9), processes_per_node=2)
    save(tiny(seed=1), base)
    with nodes(spec, tmp_path / "node") as (node,):
        assert node.wait(240) != 0
    failure, log = Reports.of(spec).failure(), (tmp_path / "node" / "log").read_text()
    assert (failure.code, failure.kind) == ("source_changed", "permanent")
    assert log.count(failure.message) == log.count(failure.fix) == 1
    assert "Traceback" not in log


@pytest.mark.services
@pytest.mark.long
def test_nodes_with_no_disk_in_common_resume_and_publish_through_s3(tmp_path, llama, minio, hub):
    bucket = f"test-{uuid.uuid4().hex}"
    store = S3Store(minio.client(), bucket, "root")
    access, out = HubAccess(hub.url, store=lambda: store), store.uri("models/tuned")
    hub.publish("tuner/llama", llama)
    address = StoreAddress(endpoint_url=minio.url)
    fields = {**FIELDS, "output_dir": out, "max_shard_gb": 150e-6}
    spec = specified(tmp_path, "tuner/llama", dialogues(100), store, address, access, **fields)
    reports = Reports.of(spec, store)
    killed_and_resumed(spec, reports, tmp_path, lambda: not store.sizes("models"), **minio.keys)
    store.fetch("models/tuned", tmp_path / "copy")
    assert checked(tmp_path / "copy").problems == checked(out, access).problems == []

    refuse_occupied(spec.finetune, store, spec.run_id)
    with pytest.raises(RefusedError, match="output_exists"):
        refuse_occupied(spec.finetune, store, "another")
    reports.discard()
    assert not any("/runs/" in key for key in minio.keys_in(bucket))
