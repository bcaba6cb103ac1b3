"""Downloads by the real hf_xet client, from a Xet server on loopback."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest

from audition.base.errors import SupersededError, TransientError, explain
from audition.checkpoint.reading.hub import HubSource
from audition.checkpoint.reading.source import HubAccess
from tests.support.stack import eventually
from tests.support.xet import XORB_BYTES, XetServer

XORBS = 40
WEIGHTS = random.Random(0).randbytes(XORBS * XORB_BYTES)


@pytest.fixture
def xet(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    with XetServer() as server:
        yield server


@pytest.fixture
def fetch(hub, xet, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/model.safetensors").write_bytes(WEIGHTS)
    hub.publish(repo := f"xet/on-{xet.server_address[1]}", tmp_path / "repo", xet=xet)
    source = HubSource(repo, HubAccess(hub.url))
    (file,) = source.listing("main").files.values()
    return lambda progress, folder=tmp_path / "copy": source.fetch(file, folder, progress)


def test_progress_is_one_rising_count_and_a_report_that_fails_briefly_costs_nothing(xet, fetch):
    xet.seconds_per_xorb, reports = 0.02, []

    def progress(done):
        reports.append(done)
        if len(reports) == 1:
            raise TransientError("registry_unavailable", "It is away.", "")

    assert fetch(progress).read_bytes() == WEIGHTS
    assert xet.xorbs_sent == XORBS
    assert reports == sorted(reports)
    assert reports[0] < reports[-1] == len(WEIGHTS)


def test_a_download_that_is_no_longer_wanted_stops_and_the_next_one_works(xet, fetch):
    xet.seconds_per_xorb = 0.5

    def stop(done):
        raise SupersededError.of("The build")

    with pytest.raises(SupersededError):
        fetch(stop)
    assert 0 < xet.xorbs_sent < XORBS / 2
    xet.seconds_per_xorb = 0
    assert fetch(lambda done: None).read_bytes() == WEIGHTS


def test_a_download_that_is_cut_off_by_anothers_stop_is_worth_retrying(xet, fetch, tmp_path):
    xet.seconds_per_xorb = 0.2

    def stop_once_both_run(done):
        if xet.downloads == 2:
            raise SupersededError.of("The build")

    with ThreadPoolExecutor(2) as pool:
        stopped = pool.submit(fetch, stop_once_both_run)
        eventually(lambda: xet.downloads)
        other = pool.submit(fetch, lambda done: None, tmp_path / "other")
    assert isinstance(stopped.exception(), SupersededError)
    assert isinstance(other.exception(), TransientError), repr(other.exception())


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "audition-test", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.filterwarnings("ignore:Not enough free disk space")
def test_a_full_disk_is_not_blamed_on_the_hub(fetch, small_disk):
    with pytest.raises(OSError, match="No space left") as caught:
        fetch(lambda done: None, small_disk)
    assert explain(caught.value).code == "disk_full"


@pytest.mark.filterwarnings("ignore:Not enough free disk space")
def test_the_disk_decides_where_xet_names_no_cause(fetch, small_disk, monkeypatch):
    def lose_the_writer(**_):
        # xet-core's sequential_writer.rs, when a sender outruns the writer's own error.
        raise RuntimeError("Internal Writer Error: Failed to send data: receiver dropped")

    monkeypatch.setattr(huggingface_hub.file_download, "xet_get", lose_the_writer)
    with pytest.raises(OSError, match="No space left"):
        fetch(lambda done: None, small_disk)
    with pytest.raises(TransientError, match="hub_unavailable"):
        fetch(lambda done: None)
