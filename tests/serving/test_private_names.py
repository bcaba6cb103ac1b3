"""Each test fails when torch or transformers moves a private name that the CPU engine takes."""

import platform
import re

import pytest
import torch

from audition.serving.private_names import (
    has_forward_hooks,
    kept_in_float32,
    onednn_linear,
    switch_attention,
)
from tests.support.models import tiny


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used only on x86")
def test_a_prepacked_layer_gives_what_torchs_own_does():
    weight, bias, rows = torch.randn(8, 4), torch.randn(8), torch.randn(3, 4)
    expected = torch.nn.functional.linear(rows, weight, bias)
    torch.testing.assert_close(onednn_linear(weight, bias)(rows), expected)


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_hook_is_seen(register):
    layer = torch.nn.Linear(1, 1)
    assert not has_forward_hooks(layer)
    getattr(layer, register)(print)
    assert has_forward_hooks(layer)


def test_a_switch_of_attention_is_seen():
    assert switch_attention(tiny(), "eager")


def test_the_weights_kept_in_float32_are_those_that_transformers_loads_so(tmp_path, monkeypatch):
    kind = type(model := tiny())
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(kind, "_keep_in_fp32_modules", ["down_proj"])
    loaded = kind.from_pretrained(tmp_path, dtype=torch.float16)
    patterns, weights = kept_in_float32(loaded, torch.float16), dict(loaded.named_parameters())
    named = {name for name in weights if any(re.search(each, name) for each in patterns)}
    assert named == {name for name in weights if weights[name].dtype == torch.float32} != set()
