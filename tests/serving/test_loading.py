"""The types in which an artifact's weights are served. The meta device stands in for a GPU."""

from functools import partial

import pytest
import torch

from audition.serving import loading
from tests.conformance.shrinking import HEAD_WIDTHS, tiny_config, tiny_model
from tests.support.models import conversion, edit_tensors, save, tiny, tiny_multimodal


def types(model):
    return {name: weight.dtype for name, weight in model.named_parameters()}


def assert_has_the_sources_types(artifact, repo, monkeypatch):
    for device, dtype in (("meta", "auto"), ("cpu", torch.float32)):
        monkeypatch.setattr(loading, "best_device", partial(torch.device, device))
        served = loading.load_model(artifact, "model")
        wanted = types(type(served).from_pretrained(repo, dtype=dtype))
        assert wanted.items() <= types(served).items()


def test_a_model_that_keeps_its_scales_in_float32_gets_weights_in_16_bits(tmp_path, monkeypatch):
    # Its list of what stays in float32 has "scale", which `weight_scale` matches too.
    repo = save(tiny_model(tiny_config("hy_v4", HEAD_WIDTHS[0])).bfloat16(), tmp_path / "repo")
    artifact = conversion(repo, tmp_path / "work", "w8").write()
    assert_has_the_sources_types(artifact, repo, monkeypatch)


@pytest.mark.parametrize("scale_type", [torch.float16, torch.float32], ids=str)
def test_experts_get_the_models_type_whatever_their_scales_have(scale_type, tmp_path, monkeypatch):
    repo = save(tiny("qwen3_moe").bfloat16(), tmp_path / "repo")
    artifact = conversion(repo, tmp_path / "work", "w8").write()
    for shard in artifact.glob("*.safetensors"):
        edit_tensors(
            artifact,
            lambda all_: {n: t.to(scale_type) if "_scale" in n else t for n, t in all_.items()},
            shard.name,
        )
    assert_has_the_sources_types(artifact, repo, monkeypatch)


@pytest.mark.parametrize(("device", "dtype"), [("meta", torch.bfloat16), ("cpu", torch.float32)])
def test_a_text_model_from_beside_towers_has_one_type(device, dtype, tmp_path, monkeypatch):
    repo = save(tiny_multimodal("mistral3").bfloat16(), tmp_path / "repo")
    artifact = conversion(repo, tmp_path / "work", "w8").write()
    monkeypatch.setattr(loading, "best_device", partial(torch.device, device))
    served = types(loading.load_model(artifact, "model"))
    assert {each for name, each in served.items() if name.endswith(".weight")} == {dtype}
