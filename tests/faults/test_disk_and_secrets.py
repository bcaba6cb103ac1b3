import os
import subprocess
import threading

import pytest

from tests.support.stack import eventually

pytestmark = [pytest.mark.faults, pytest.mark.usefixtures("leaves_nothing")]

QUICK = {"best_of": 1, "max_output_tokens": 4}


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "audition-test", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("setting", ["path", "scratch_path"])
def test_a_full_disk_is_named_and_a_redeploy_then_works(stack, hub, publish, small_disk, setting):
    repo, client = f"full/{setting}", stack.client
    publish(repo)
    hub.faults[repo, "model.safetensors"] = [held := threading.Event()]
    with stack.block("audition-folder-storage", **{setting: str(small_disk)}):
        record = client.deploy(repo, **QUICK)
        eventually(lambda: hub.downloaded(repo))  # After preflight, which looks for room.
        room = os.statvfs(small_disk)
        (small_disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 65536))
        held.set()
        failed = client.wait(record)
        assert (failed.status, failed.error.code) == ("failed", "disk_full")
        (small_disk / "filler").unlink()
        assert client.wait(client.redeploy(record)).status == "deployed"
        client.teardown(record)
    assert list(small_disk.iterdir()) == []


@pytest.mark.slow
def test_a_token_that_the_hub_quotes_back_is_nowhere_after_a_failed_run(stack, hub, publish):
    token = "planted-" + "5e1f" * 4
    publish("leaky/model", token=token)
    hub.faults["leaky/model", None] = ["echo"]
    hub.faults["leaky/model", "model.safetensors"] = ["echo", 401]
    record = stack.client.wait(stack.client.deploy("leaky/model", hub_token=token))
    assert (record.status, record.error.code) == ("failed", "hub_token_invalid")
    assert any("Bearer [redacted]" in entry.message for entry in stack.client.logs(record))
    for name in (record.submission_id, f"{record.submission_id}-model"):
        eventually(lambda name=name: stack.runs(name)[0]["end_time"])
    stack.client.teardown(record)  # By its end, the others' last logs have arrived.
    files = [path for path in stack.home.rglob("*") if path.is_file() and "ui" not in path.parts]
    assert {"prefect.db", "registry.db", "runner.log"} <= {path.name for path in files}
    assert [path for path in files if token.encode() in path.read_bytes()] == []
