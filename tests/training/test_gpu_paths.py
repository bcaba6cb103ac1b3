"""What a job does on a GPU, as far as a CPU can do the same."""

import os
import subprocess
import sys

import accelerate
import peft
import pytest
import torch
from safetensors.torch import load_file

from audition.base.errors import AuditionError
from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.base.home import Home
from audition.base.processes import Detached
from audition.runtime.launchers.local import LocalLauncher
from audition.storage.folder import folder_of
from audition.training.job.checkpoints import Checkpoints
from audition.training.job.ranks import Ranks
from audition.training.reports import Reports
from audition.training.spec import ENTRY_POINT, SPEC_VARIABLE
from tests.support.models import save, tiny
from tests.training.jobs import dialogues, pairs, run_here, specified
from tests.training.test_job import interrupt, trainer_for, weights

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="The CPU stands in for a GPU.")

HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save(tiny().bfloat16(), tmp_path_factory.mktemp("base"))


@pytest.fixture
def compute_in(monkeypatch):
    """Load and autocast in a type, with the scaler that accelerate gives only a GPU's float16."""
    plain = accelerate.Accelerator.__init__

    def with_scaler(self, *arguments, **options):
        plain(self, *arguments, **options)
        if self.mixed_precision == "fp16":
            self.native_amp, self.scaler = True, torch.amp.GradScaler("cpu")

    monkeypatch.setattr(accelerate.Accelerator, "__init__", with_scaler)
    return lambda dtype: monkeypatch.setattr(Ranks, "dtype", dtype)


def test_reward_training_lowers_its_loss_in_16_bits_as_in_32(tmp_path, base, compute_in):
    # The adapter is slight, so the head must learn, in steps that bfloat16 would round away.
    fields = {
        "objective": "reward",
        "max_steps": 20,
        "lora": {"r": 1, "alpha": 1, "target_modules": ["k_proj"]},
        "optimizer": {"learning_rate": 1e-4, "schedule": "constant"},
    }
    falls = {}
    for dtype in (torch.float32, *HALVES):
        compute_in(dtype)
        (folder := tmp_path / str(dtype)).mkdir()
        result = run_here(specified(folder, base, pairs(60), **fields), folder / "node")
        print(f"{dtype}: held-out loss {result.before.loss:.4f} to {result.after.loss:.4f}")
        falls[dtype] = result.before.loss - result.after.loss
        stored = weights(folder_of(result.output_uri))
        assert {each.dtype for each in stored.values()} == {torch.bfloat16}
        trained = load_file(folder / "node" / "adapter" / "adapter_model.safetensors")
        assert stored["score.weight"].equal(trained["base_model.model.score.weight"].bfloat16())
    assert falls[torch.float32] > 0.005
    assert [falls[half] for half in HALVES] == pytest.approx([falls[torch.float32]] * 2, rel=0.35)


@pytest.mark.parametrize("objective", ["sft", "dpo", "reward"])
def test_only_what_is_trained_over_a_quantized_base_is_float32(
    tmp_path, base, compute_in, objective
):
    compute_in(torch.bfloat16)
    rows = dialogues(4) if objective == "sft" else pairs(4)
    spec = specified(tmp_path, base, rows, objective=objective, load_in_bits=4)
    held = list(trainer_for(spec, base, tmp_path)[0].model.parameters())
    assert {each.dtype for each in held if each.requires_grad} == {torch.float32}
    assert {each.dtype for each in held if not each.requires_grad} == {torch.bfloat16, torch.uint8}


@pytest.mark.parametrize(
    "resumed_in", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)], ids=str
)
def test_a_float16_run_resumes_without_the_first_gpu(
    tmp_path, base, compute_in, monkeypatch, resumed_in
):
    spec = specified(tmp_path, base, pairs(9), objective="reward", max_steps=8, checkpoint_steps=4)
    compute_in(torch.float16)
    interrupt(monkeypatch, spec, tmp_path / "node", Checkpoints, "save", lambda *a: a[2].step == 8)
    saved = folder_of(spec.work_uri) / "checkpoints"
    monkeypatch.setattr(peft.peft_model, "infer_device", lambda: "cuda")  # As beside any GPU.
    compute_in(resumed_in)
    assert run_here(spec, tmp_path / "node").resumed_from == 4
    trained = load_file(saved / "8" / "adapter_model.safetensors")
    assert {each.dtype for each in trained.values()} == {torch.float32}
    if resumed_in == torch.float16:
        first, last = (torch.load(saved / step / "scaler.pt") for step in "48")
        assert last["_growth_tracker"] == first["_growth_tracker"] + 4


def test_a_base_that_overflows_float16_is_not_blamed_on_the_learning_rate(tmp_path, compute_in):
    model = tiny()
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    spec = specified(tmp_path, save(model, tmp_path / "base"), dialogues(4))
    compute_in(torch.float16)
    with pytest.raises(AuditionError, match=r"training_diverged.*before any training.*bfloat16"):
        run_here(spec, tmp_path / "node")


@pytest.mark.parametrize(("other", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_ranks_use_bfloat16_only_if_every_gpu_has_it(monkeypatch, other, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(Ranks, "gathered", lambda self, own: [own, other])
    assert Ranks(0, 2, torch.device("cuda", 0)).dtype == dtype


def test_a_job_outside_torchrun_takes_one_of_several_gpus(tmp_path, base, compute_in, monkeypatch):
    compute_in(torch.float32)
    monkeypatch.setattr(Ranks, "on_gpu", True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    trainer, _ = trainer_for(specified(tmp_path, base, dialogues(4)), base, tmp_path)
    assert trainer.args.n_gpu == 1


def test_local_nodes_share_the_gpus_that_their_launcher_was_given(tmp_path, base, monkeypatch):
    started = []
    monkeypatch.setattr(Detached, "start", lambda *_, env, **__: started.append(env))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv(GIVEN_GPUS_VARIABLE, "2")
    spec = specified(tmp_path, base, dialogues(4), nodes=2)
    LocalLauncher(Home(tmp_path), tmp_path).start(spec, 60, {})
    shares = [(env["CUDA_VISIBLE_DEVICES"], env[GIVEN_GPUS_VARIABLE]) for env in started]
    assert shares == [("4", "1"), ("6", "1")]


@pytest.mark.slow
def test_a_job_that_cannot_see_its_gpu_says_so_before_it_joins_or_fetches(tmp_path, base):
    spec = specified(tmp_path, base, dialogues(4), nodes=2)
    given = {SPEC_VARIABLE: spec.model_dump_json(), GIVEN_GPUS_VARIABLE: "1", "WORLD_SIZE": "2"}
    command = [sys.executable, "-m", ENTRY_POINT, "--scratch", tmp_path / "node"]
    job = subprocess.run(command, env=os.environ | given, capture_output=True, text=True)
    failure = Reports.of(spec).failure()
    assert (job.returncode, failure.code, failure.kind) == (1, "gpu_not_visible", "platform")
    assert "needs 1 GPU" in failure.message
    assert failure.fix in job.stderr
    assert not (tmp_path / "node").exists()
