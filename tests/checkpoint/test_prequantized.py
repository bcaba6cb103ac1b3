import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from audition.errors import PermanentError
from tests.support.models import (
    checked,
    conversion,
    edit_json,
    edit_tensors,
    load,
    logits,
    save,
    tiny,
)

LAYER = "model.layers.0.mlp.down_proj"
FILE = "gptq_model-4bit-32g.safetensors"


def words(levels, bits):
    """AutoGPTQ's packing: consecutive rows into one int32, the first in the lowest bits."""
    grouped = levels.long().unflatten(0, (-1, 32 // bits))
    return (grouped << (torch.arange(32 // bits) * bits)[:, None]).sum(1).to(torch.int32)


def auto_gptq(folder, bits=4, group=32, zero_offset=1, **settings):
    """Write a checkpoint in AutoGPTQ's format, and return the model that it stands for."""
    model = tiny()
    save(model, folder)
    tensors, middle = {k: v.clone() for k, v in model.state_dict().items()}, 2 ** (bits - 1)
    for name, layer in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(layer, torch.nn.Linear):
            outputs, inputs = tensors.pop(f"{name}.weight").shape
            size = inputs if group == -1 else group
            levels = torch.randint(0, 2**bits, (inputs, outputs))
            scales = ((0.5 + torch.rand(inputs // size, outputs)) * 0.1 / middle).half()
            group_index = torch.arange(inputs) // size
            layer.weight.data = ((levels - middle) * scales[group_index].float()).T
            zeros = torch.full((outputs, inputs // size), middle - zero_offset)
            tensors |= {
                f"{name}.qweight": words(levels, bits),
                f"{name}.qzeros": words(zeros, bits).T.contiguous(),
                f"{name}.scales": scales,
                f"{name}.g_idx": group_index.int(),
                f"{name}.bias": torch.zeros(outputs),
            }
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / FILE)
    config = {"bits": bits, "group_size": group, "sym": True, "desc_act": False, **settings}
    (folder / "quantize_config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bits": 8, "group": 64},
        {"group": -1, "desc_act": True},
        {"zero_offset": 0, "checkpoint_format": "gptq_v2"},
    ],
    ids=str,
)
def test_auto_gptq_is_repacked_without_loss(options, tmp_path):
    meant = auto_gptq(tmp_path / "repo", **options)
    artifact = conversion(tmp_path / "repo", tmp_path / "work", "w8").write()
    torch.testing.assert_close(logits(load(artifact)), logits(meant), atol=1e-5, rtol=0)


def test_gptq_declared_in_the_config_is_repacked_too(tmp_path):
    meant, file = auto_gptq(tmp_path / "repo"), tmp_path / "repo/quantize_config.json"
    settings = {**json.loads(file.read_text()), "quant_method": "gptq"}
    file.unlink()
    edit_json(tmp_path / "repo/config.json", quantization_config=settings)
    artifact = conversion(tmp_path / "repo", tmp_path / "work", "w4").write()
    torch.testing.assert_close(logits(load(artifact)), logits(meant), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [({"sym": False}, "asymmetric"), ({"desc_act": True}, "act-order"), ({"bits": 3}, "3 bits")],
)
def test_gptq_that_cannot_be_repacked_is_refused_with_the_reason(settings, said, tmp_path):
    auto_gptq(tmp_path)
    edit_json(tmp_path / "quantize_config.json", **settings)
    (problem,) = checked(tmp_path).problems
    assert (problem.code, said in problem.message) == ("unsupported_quantization", True)


@pytest.mark.parametrize(
    ("part", "said"), [("qzeros", "asymmetric"), ("g_idx", "order"), ("bias", "bias")]
)
def test_gptq_whose_config_is_wrong_about_it_stops_the_conversion(part, said, tmp_path):
    auto_gptq(tmp_path / "repo")
    edit_tensors(tmp_path / "repo", lambda tensors: tensors[f"{LAYER}.{part}"][0].add_(1), FILE)
    with pytest.raises(PermanentError, match=f"{LAYER}.*{said}"):
        conversion(tmp_path / "repo", tmp_path / "work").write()


@pytest.fixture
def compressed(tmp_path):
    return conversion(save(tiny(), tmp_path / "repo"), tmp_path / "first", "w4").write()


def test_compressed_tensors_is_never_quantized_twice(compressed, tmp_path):
    found = checked(compressed, quantization="w8")
    assert not found.recipes["model"].quantizes
    assert found.quantized_share == checked(tmp_path / "repo").quantized_share
    again = conversion(compressed, tmp_path / "second", "w8").write()
    before, after = (load_file(folder / "model.safetensors") for folder in (compressed, again))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert torch.equal(logits(load(again)), logits(load(compressed)))


@pytest.mark.parametrize("part", ["weight_packed", "weight_scale", "weight_shape"])
def test_compressed_tensors_with_a_part_missing_is_refused(part, compressed):
    edit_tensors(compressed, lambda tensors: tensors.pop(f"{LAYER}.{part}"))
    problem = checked(compressed).problems[0]
    assert (problem.code, LAYER in problem.message) == ("tensor_missing", True)
