"""The Slurm launcher, against stand-ins for Slurm's commands that run its script."""

import json
import os
import subprocess
import sys

import pytest

from audition.base.errors import PlatformError, RefusedError, TransientError
from audition.runtime.launchers.slurm import SlurmLauncher, SlurmSettings
from audition.training.spec import TrainingSpec
from tests.support.finetunes import NAME, unrunnable_spec

COMMANDS = {
    "sbatch": 'printf "%s\\n" "$@" > "$FAKE/options"; env > "$FAKE/env"; '
    'echo >> "$FAKE/submitted"; echo "7|PENDING|Priority" > "$FAKE/queue"',
    "squeue": 'cat "$FAKE/queue"',
    "scancel": '[ "$1" = 7 ] && : > "$FAKE/queue"',
    "scontrol": 'printf "gpu-1\\ngpu-2\\n"',
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; '
    'for n in 0 1; do SLURM_NODEID=$n "$@"; done',
    "python": f"exec '{sys.executable}' -c 'import json, sys; print(json.dumps(sys.argv))' \"$@\"",
}


def install(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (folder := tmp_path / "slurm").mkdir()
    (folder / "queue").touch()
    for name, script in COMMANDS.items():
        install(folder, name, script)
    monkeypatch.setenv("FAKE", str(folder))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_the_script_starts_a_torchrun_on_each_node_and_expands_nobodys_text(slurm, tmp_path):
    scratch = tmp_path / "it's $(touch expanded) `here`"
    formatter = {"response_template": "'; touch expanded; $(touch expanded)"}
    spec = unrunnable_spec(tmp_path, nodes=2, processes_per_node=4, formatter=formatter)
    settings = SlurmSettings(
        partition="a b", gpu_type="a100", python=str(slurm / "python"), setup="touch set-up"
    )
    SlurmLauncher(settings, scratch).start(spec, 90, {"HF_TOKEN": "a-secret"})

    *options, script = (slurm / "options").read_text().splitlines()
    asked = {"--nodes=2", "--ntasks-per-node=1", "--gres=gpu:a100:4", "--time=2", "--partition=a b"}
    assert asked <= set(options)
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "gpu-[1-2]"}
    printed = subprocess.check_output(["bash", script], cwd=tmp_path, env=env, text=True)
    folder = scratch / f"finetune-{NAME}"
    for rank, line in zip((0, 1), printed.splitlines(), strict=True):
        assert json.loads(line)[4:] == [
            *("--nodes=2", "--processes=4", f"--scratch={folder}", f"--spec={folder}/spec.json"),
            *("--master=gpu-1:20007", f"--rank={rank}"),
        ]
    assert TrainingSpec.model_validate_json((folder / "spec.json").read_text()) == spec
    assert [(tmp_path / name).exists() for name in ("set-up", "expanded")] == [True, False]
    environment = (slurm / "env").read_text()
    assert ("HF_TOKEN=a-secret" in environment, "PREFECT_" in environment) == (True, False)
    assert not any(
        "a-secret" in path.read_text() for path in (slurm / "options", *folder.iterdir())
    )


def test_a_job_is_submitted_once_followed_and_cancelled(slurm, tmp_path):
    launcher, spec = SlurmLauncher(SlurmSettings(), tmp_path), unrunnable_spec(tmp_path)
    for _ in range(2):
        launcher.start(spec, 60, {})
    assert (slurm / "submitted").read_text() == "\n"
    waiting = launcher.trouble(NAME)
    assert (waiting.final, "pending (Priority)" in waiting.failure.message) == (False, True)
    (slurm / "queue").write_text("7|RUNNING|None\n")
    assert launcher.trouble(NAME) is None
    launcher.clear(NAME)
    assert launcher.trouble(NAME).failure.code == "training_died"
    assert list(tmp_path.iterdir()) == [slurm]


def test_a_refusal_is_final_and_an_outage_is_not(slurm, tmp_path, monkeypatch):
    launcher, spec = SlurmLauncher(SlurmSettings(), tmp_path), unrunnable_spec(tmp_path)
    install(slurm, "sbatch", "echo 'sbatch: error: invalid partition specified' >&2; exit 1")
    with pytest.raises(PlatformError, match=r"slurm_refused.*invalid partition"):
        launcher.start(spec, 60, {})
    install(slurm, "squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(TransientError, match="slurm_unavailable"):
        launcher.trouble(NAME)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RefusedError, match=r"launcher_unavailable.*no sbatch"):
        launcher.refuse(spec.finetune)
