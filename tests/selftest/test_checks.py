"""Each check passes on this machine, and fails once a kernel under it gives a wrong result."""

import pkgutil
import sys

import pytest
import torch

from audition.checkpoint.quantizing.packing import best_device
from audition.selftest import generation, ranking
from audition.selftest.catalog import CHECKS
from audition.selftest.checking import run_check
from audition.selftest.models import TinyModels
from audition.serving import engine
from audition.serving.loading import load_model
from audition.training.job.ranks import Ranks

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="The faults are sized for a CPU, and one would end CUDA."
)

slow = pytest.mark.slow
ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


@pytest.fixture
def models(tmp_path):
    return TinyModels(tmp_path, best_device())


def scaled(factor):
    return lambda real: lambda *args, **options: real(*args, **options) * factor


def rounds_down(real):
    return torch.Tensor.floor_


def one_digit_off(real):
    return lambda *args: real(*args).nextafter(torch.tensor(torch.inf))


def cannot_invert(real):
    return lambda matrix, *args, **options: real(-matrix, *args, **options)


def with_a_wrong_gradient(real):
    def attend(*args, **options):
        output = real(*args, **options)
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient.roll(1, -1))
        return output

    return attend


def holds_the_scores(real):
    def attend(query, keys, *args, **options):
        if keys.shape[2] == 3840:  # In one of the last blocks.
            query.new_ones(query.shape[1], 4096, 2048, dtype=torch.float32)
        return real(query, keys, *args, **options)

    return attend


def wraps_around(real):
    return lambda self, axis, ids: real(self, axis, ids % self.shape[axis])


FAULTS = [
    ("device", "torch.Tensor.__matmul__", scaled(1.01), "float32 products"),
    ("quantize w8", "torch.Tensor.round_", rounds_down, "0 wrong scales"),
    ("quantize w4", "torch.Tensor.round_", rounds_down, "0 wrong scales"),
    ("quantize w4", "torch.Tensor.amax", one_digit_off, "From torch.float32"),
    ("quality gate", "torch.Tensor.exp_", scaled(1.05), "w8's KL"),
    ("generation", ATTENTION, scaled(1.05), "logits"),
    ("ranking", ATTENTION, scaled(1.05), "causal scores"),
    *(
        pytest.param(*fault, marks=slow)
        for fault in [
            ("quantize gptq-w4", "torch.linalg.cholesky_ex", cannot_invert, "of w4's"),
            ("training", ATTENTION, with_a_wrong_gradient, "step"),
            ("training", ATTENTION, scaled(1.1), "step"),
            ("training", "torch.addmm", scaled(1.1), "merged loss"),
            ("training in 8 bits", "bitsandbytes.matmul", scaled(1.2), "loss"),
            ("generation", "torch.Tensor.baddbmm_", scaled(1.05), "logits"),
            ("generation", "torch.Tensor.log_softmax", scaled(1.05), "scores"),
            ("generation", "torch.Tensor.exp", lambda real: torch.Tensor.exp2, "sampling"),
            ("ranking memory", ATTENTION, holds_the_scores, "4,096 tokens took"),
            ("kernel fault", "torch.Tensor.index_select", wraps_around, "raised no error"),
        ]
    ),
]


@pytest.mark.parametrize(("name", "kernel", "spoil", "said"), FAULTS)
def test_a_check_fails_on_a_wrong_kernel(name, kernel, spoil, said, models, monkeypatch):
    monkeypatch.setattr(kernel, spoil(pkgutil.resolve_name(kernel)))
    check = run_check(name, models)
    assert (check.ok, check.code) == (False, "selftest_mismatch"), check.detail
    assert said in check.detail


def test_every_check_has_a_fault_planted_under_it():
    assert {getattr(fault, "values", fault)[0] for fault in FAULTS} == set(CHECKS)


def test_the_quick_checks_pass_with_nothing_planted(models):
    for name in ("device", "quantize w8", "quantize w4", "generation", "ranking"):
        check = run_check(name, models)
        assert check.ok, check.detail
        assert check.seconds > 0
        assert check.peak_bytes > 0


@slow
def test_a_seed_that_does_not_repeat_from_the_cache_fails(models, monkeypatch):
    real = torch.Tensor.to

    def lossy(self, *args, copy=False, **options):
        moved = real(self, *args, copy=copy, **options)
        return moved.bfloat16().float() if copy else moved

    monkeypatch.setattr(torch.Tensor, "to", lossy)
    assert "same seed gave other replies" in run_check("generation", models).detail


@slow
@pytest.mark.parametrize("notices", [True, False])
def test_an_engine_has_to_notice_a_fault_that_lasts(notices, models, monkeypatch):
    real, faults = torch.Tensor.index_select, []

    def lasting(self, axis, ids):
        if faults or ids.max() >= self.shape[axis]:
            faults.append("CUDA error: device-side assert triggered")
            raise torch.AcceleratorError(faults[0])
        return real(self, axis, ids)

    monkeypatch.setattr(torch.Tensor, "index_select", lasting)
    monkeypatch.setattr(engine, "device_fault", lambda: faults[0] if notices else None)
    check = run_check("kernel fault", models)
    assert check.ok == notices
    assert ("itself dead" if notices else "itself alive") in check.detail


@slow
@pytest.mark.parametrize("name", ["generation", "ranking", "training", "training in 8 bits"])
def test_the_limits_allow_for_a_gpus_bfloat16(name, models, monkeypatch):
    def load_as_on_a_gpu(folder, role):
        model = load_model(folder, role)
        for weight in model.parameters():  # Not its buffers: the rope's stay in float32.
            weight.data = weight.data.bfloat16()
        return model

    for module in (generation, ranking):
        monkeypatch.setattr(module, "load_model", load_as_on_a_gpu)
    for module in ("networks", "reward"):
        monkeypatch.setattr(f"audition.serving.{module}.prepack", lambda *_, **__: None)
    monkeypatch.setattr(generation, "_FLOAT32_LIMIT", generation._16_BIT_LIMIT)
    monkeypatch.setattr(Ranks, "dtype", torch.bfloat16)
    check = run_check(name, models)
    assert check.ok, check.detail


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("quantize gptq-w4", "llmcompressor", "gptq"),
        ("training", "trl", "finetune"),
        ("training in 8 bits", "bitsandbytes", "finetune"),
    ],
)
def test_a_check_without_its_package_does_not_pass(name, package, extra, models, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    check = run_check(name, models)
    assert (check.ok, check.code) == (False, "extra_missing")
    assert package in check.detail
    assert f".[{extra}]" in check.fix


def test_an_exception_fails_its_check_and_is_quoted(models, monkeypatch):
    def multiply(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.Tensor, "__matmul__", multiply)
    check = run_check("device", models)
    assert (check.ok, check.code) == (False, "selftest_crashed")
    assert "no kernel image is available" in check.detail
