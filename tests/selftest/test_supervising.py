"""The command, and the child processes that run its checks."""

import json
import os
import textwrap

import pytest
import torch

from audition import Client
from audition.base.errors import RefusedError
from audition.base.processes import has_nvidia_card
from audition.cli.main import run
from audition.selftest import supervising
from audition.selftest.catalog import CHECKS
from tests.support.stack import run_cli

# In place of the checks and of torch, so that a child starts at once.
STAND_IN = """
import os, sys, time, types
from audition.records.selftest import SelftestCheck

def run_check(name, models):
    global lost
    {fault}
    seen = [os.environ.get(n) for n in ("CUDA_VISIBLE_DEVICES", "AUDITION_GIVEN_GPUS", "RANK")]
    open(os.path.join(os.environ["TRITON_CACHE_DIR"], "kernel"), "w").close()
    return SelftestCheck(name=name, ok=True, seconds=0, detail=f"{{os.getpid()}} {{seen}}")

lost = None
for name, members in {{
    "torch": {{"device": str}},
    "audition.selftest.checking": {{"run_check": run_check}},
    "audition.selftest.models": {{"TinyModels": lambda *_: None}},
    "audition.serving.device_faults": {{"device_fault": lambda: lost}},
}}.items():
    sys.modules[name] = types.SimpleNamespace(**members)
"""


@pytest.fixture
def in_children(tmp_path, monkeypatch):
    """Have each child process run this code as it starts."""

    def plant(code):
        (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(code))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return plant


def test_a_check_that_kills_its_process_hides_no_other(in_children, home, capsys):
    fault = "if name == 'training': print('bad kernel', flush=True); os.kill(os.getpid(), 9)"
    in_children(STAND_IN.format(fault=fault))
    assert run(["selftest", "--device", "cpu", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [check["name"] for check in report["checks"]] == list(CHECKS)
    (failed,) = (check for check in report["checks"] if not check["ok"])
    assert (report["ok"], failed["name"], failed["code"]) == (False, "training", "selftest_crashed")
    assert "signal 9" in failed["detail"]
    assert "bad kernel" in failed["detail"]
    assert not home.exists()


@pytest.mark.slow
def test_a_check_that_hangs_is_stopped(in_children, monkeypatch):
    in_children(STAND_IN.format(fault="if name == 'ranking': time.sleep(600)"))
    monkeypatch.setattr(supervising, "CHECK_SECONDS", 10)
    checks = supervising.run_selftest("cpu").checks
    assert len(checks) == len(CHECKS)
    failed = {check.name: check.detail for check in checks if not check.ok}
    assert failed == {"ranking": "The check's process was stopped after 10 s."}


def test_a_signal_ends_it_with_nothing_left(in_children, tmp_path):
    in_children(STAND_IN.format(fault="os.kill(os.getppid(), 15); time.sleep(600)"))
    (tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": os.environ["PYTHONPATH"]}
    done = run_cli("selftest", "--device", "cpu", home=tmp_path / "home", env=env)
    assert (done.returncode, list((tmp_path / "tmp").iterdir())) == (128 + 15, [])


def test_a_lost_gpu_gives_the_next_check_a_new_process_with_one_card(in_children, monkeypatch):
    in_children(STAND_IN.format(fault="lost = name == 'training'"))
    for name, value in {"CUDA_VISIBLE_DEVICES": "2,3", "AUDITION_GIVEN_GPUS": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RANK", "1")
    report = supervising.run_selftest()
    assert (report.ok, report.device) == (True, "cuda")
    seen = {check.name: check.detail.split(" ", 1) for check in report.checks}
    assert seen["quantize w8"][0] == seen["training"][0] != seen["training in 8 bits"][0]
    assert seen.pop("device")[1] == "['2,3', '2', None]"
    assert {variables for _, variables in seen.values()} == {"['2', None, None]"}


def test_on_the_cpu_no_check_sees_a_card_or_leaves_a_file(in_children, tmp_path, monkeypatch):
    in_children(STAND_IN.format(fault=""))
    monkeypatch.setenv("AUDITION_GIVEN_GPUS", "1")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    report = Client().selftest("cpu")
    assert {check.detail.split(" ", 1)[1] for check in report.checks} == {"['', None, None]"}
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("driver", "card", "variable", "device"),
    [
        (False, False, None, "cpu"),
        (True, False, None, "cuda"),
        (False, True, None, "cuda"),
        (False, True, "KUBERNETES_SERVICE_HOST", "cpu"),
        (False, False, "AUDITION_GIVEN_GPUS", "cuda"),
    ],
)
def test_the_device_is_cuda_wherever_a_card_is_expected(
    driver, card, variable, device, monkeypatch
):
    monkeypatch.setattr(supervising, "has_gpu", lambda: driver)
    monkeypatch.setattr(supervising, "has_nvidia_card", lambda: card)
    monkeypatch.setattr(os, "environ", {variable: "1"} if variable else {})
    assert supervising.default_device() == device


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030200", True), ("0x10de", "0x068000", False), ("0x8086", "0x030000", False)],
)
def test_a_card_is_found_on_the_bus_without_its_driver(vendor, kind, found, tmp_path):
    assert not has_nvidia_card(tmp_path / "absent")
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/vendor").write_text(f"{vendor}\n")
    (tmp_path / "slot/class").write_text(f"{kind}\n")
    assert has_nvidia_card(tmp_path) == found


def test_an_unknown_device_is_refused():
    with pytest.raises(RefusedError, match="cpu or cuda"):
        Client().selftest("tpu")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_card_fails_and_never_falls_to_the_cpu(capsys):
    assert run(["selftest", "--device", "cuda"]) == 1
    row, fix = capsys.readouterr().out.splitlines()
    assert row.startswith("FAILED  device")
    assert fix.startswith("fix for device [gpu_not_visible]")


@pytest.mark.slow
def test_every_check_passes_offline_and_nothing_is_left_behind(in_children, tmp_path):
    empty = tmp_path / "empty"
    empty.mkdir()
    in_children("""
        import os, sys
        sys.addaudithook(lambda event, _: event == "socket.connect" and os._exit(99))
    """)
    places = dict.fromkeys(("HOME", "TMPDIR"), str(empty))
    arguments = ("selftest", "--device", "cpu", "--json")
    done = run_cli(*arguments, home=empty / "home", env=places, cwd=empty)
    report = json.loads(done.stdout)
    assert [check for check in report["checks"] if not check["ok"]] == []
    assert (done.returncode, report["ok"], report["device"]) == (0, True, "cpu")
    assert [check["name"] for check in report["checks"]] == list(CHECKS)
    assert list(empty.iterdir()) == []
