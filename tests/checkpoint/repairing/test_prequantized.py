import json

import pytest
import torch
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from safetensors.torch import load_file

from audition.base.errors import PermanentError
from audition.serving.loading import load_model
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
from tests.support.quantized import assert_serves, quantized_repo, refusal

LAYER = "model.layers.0.mlp.down_proj"
FILE = "gptq_model-4bit-32g.safetensors"


def words(levels, bits):
    """AutoGPTQ's packing: consecutive rows into one int32, the first in the lowest bits."""
    grouped = levels.long().unflatten(0, (-1, 32 // bits))
    return (grouped << (torch.arange(32 // bits) * bits)[:, None]).sum(1).to(torch.int32)


def random_layer(weight, bits, group, lowest_zero=None):
    """Levels, zero points and scales, each by input then output, and the weight they stand for."""
    (outputs, inputs), middle = weight.shape, 2 ** (bits - 1)
    size = inputs if group == -1 else group
    levels = torch.randint(0, 2**bits, (inputs, outputs))
    scales = ((0.5 + torch.rand(inputs // size, outputs)) * 0.1 / middle).half()
    zeros = torch.full(scales.shape, middle)
    if lowest_zero is not None:
        zeros.random_(lowest_zero, 2**bits)
    index = torch.arange(inputs) // size
    return levels, zeros, scales, ((levels - zeros[index]) * scales[index].float()).T


def auto_gptq(folder, bits=4, group=32, zero_offset=1, sym=True, kind="llama", **settings):
    """Write a checkpoint in AutoGPTQ's format, and return the model that it stands for."""

    def quantize(weight):
        levels, zeros, scales, meant = random_layer(
            weight, bits, group, None if sym else zero_offset
        )
        return meant, {
            "qweight": words(levels, bits),
            "qzeros": words(zeros.T - zero_offset, bits).T,
            "scales": scales,
            "g_idx": (torch.arange(len(levels)) // (len(levels) // len(scales))).int(),
            "bias": torch.zeros(len(weight)),
        }

    model = quantized_repo(folder, quantize, None, kind)
    (folder / "model.safetensors").rename(folder / FILE)
    config = {"bits": bits, "group_size": group, "sym": sym, "desc_act": False, **settings}
    (folder / "quantize_config.json").write_text(json.dumps(config))
    return model


def awq_words(levels):
    """AutoAWQ's packing: eight outputs into one int32, in its AWQ_ORDER."""
    reordered = levels.unflatten(1, (-1, 8))[:, :, [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1)
    return words(reordered.T, 4).T


def auto_awq(folder, group=32, kind="llama", plain=(), **settings):
    """Write a checkpoint in AutoAWQ's GEMM layout, and return the model that it stands for."""

    def quantize(weight):
        levels, zeros, scales, meant = random_layer(weight, 4, group, lowest_zero=0)
        return meant, {"qweight": awq_words(levels), "qzeros": awq_words(zeros), "scales": scales}

    config = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": group,
        "version": "gemm",
        "zero_point": True,
        "modules_to_not_convert": list(plain),
        **settings,
    }
    return quantized_repo(folder, quantize, config, kind, plain)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bits": 8, "group": 64},
        {"group": -1, "desc_act": True},
        {"zero_offset": 0, "checkpoint_format": "gptq_v2"},
        {"sym": False},
        {"sym": False, "bits": 8, "group": -1, "zero_offset": 0, "format": "gptq_v2"},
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
    [({"desc_act": True}, "act-order"), ({"bits": 3}, "3 bits"), ({"bits": 8}, "not packed as")],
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


def test_a_gptq_zero_point_that_overflowed_stops_the_conversion(tmp_path):
    auto_gptq(tmp_path / "repo", sym=False)
    edit_tensors(tmp_path / "repo", lambda tensors: tensors[f"{LAYER}.qzeros"][0].fill_(-1), FILE)
    with pytest.raises(PermanentError, match=f"{LAYER}.*overflowed"):
        conversion(tmp_path / "repo", tmp_path / "work").write()


def test_gptq_is_found_beside_the_index_of_the_model_it_was_made_from(tmp_path):
    auto_gptq(tmp_path)
    (tmp_path / "pytorch_model.bin.index.json").write_text('{"weight_map": {"a": "gone.bin"}}')
    found = checked(tmp_path)
    assert [file.name for file in found.recipes["model"].weight_files] == [FILE]
    assert "gone.bin" in " ".join(found.notes)


@pytest.mark.parametrize("options", [{}, {"group": -1}, {"plain": ["down_proj"]}], ids=str)
def test_awq_is_repacked_without_loss(options, tmp_path):
    meant = auto_awq(tmp_path / "repo", **options)
    artifact = conversion(tmp_path / "repo", tmp_path / "work", "w8").write()
    torch.testing.assert_close(logits(load(artifact)), logits(meant), atol=1e-5, rtol=0)
    assert_serves(artifact, meant)


def test_awq_becomes_the_tensors_that_the_library_makes_of_it_and_is_counted_so(tmp_path):
    auto_awq(repo := tmp_path / "repo")
    stored = load_file(conversion(repo, tmp_path / "work").write() / "model.safetensors")
    theirs = AutoAWQConverter(group_size=32).process(load_file(repo / "model.safetensors"))
    torch.testing.assert_close(stored, theirs, atol=0, rtol=0)
    recipe = checked(repo).recipes["model"]
    size = sum(tensor.nbytes for name, tensor in theirs.items() if not name.endswith("_shape"))
    assert recipe.stored_bytes - sum(file.size for file in recipe.side_files) == size


def test_awq_declared_in_its_own_file_is_repacked_too(tmp_path):
    meant = auto_awq(repo := tmp_path / "repo", group=64)
    edit_json(repo / "config.json", "quantization_config")
    settings = {"zero_point": True, "q_group_size": 64, "w_bit": 4, "version": "GEMM"}
    (repo / "quant_config.json").write_text(json.dumps(settings))
    assert_serves(conversion(repo, tmp_path / "work").write(), meant)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"version": "gemv"}, "GEMV layout"),
        ({"version": "marlin", "zero_point": False}, "MARLIN layout and no zero points"),
        ({"backend": "llm-awq"}, "llm-awq"),
        ({"bits": 3}, "3 bits"),
        ({"group_size": 64}, "not packed as its config says"),
    ],
)
def test_other_awq_is_refused_by_name(settings, said, tmp_path):
    auto_awq(tmp_path, **settings)
    assert said in refusal(tmp_path)


@pytest.mark.usefixtures("no_gpu")
def test_gptq_experts_are_repacked_without_loss(tmp_path):
    meant = auto_gptq(tmp_path / "repo", kind="mixtral")
    artifact = conversion(tmp_path / "repo", tmp_path / "work").write()
    again = conversion(artifact, tmp_path / "again").write()
    # transformers rounds an expert's unpacked weights to the float16 of its scales.
    for model in (load(artifact), load_model(again, "model")):
        torch.testing.assert_close(logits(model), logits(meant), atol=3e-3, rtol=0)


def test_awq_experts_are_served_though_transformers_cannot_load_them(tmp_path):
    meant = auto_awq(tmp_path / "repo", kind="qwen3_moe")
    assert "plain transformers cannot" in " ".join(checked(tmp_path / "repo").notes)
    artifact = conversion(tmp_path / "repo", tmp_path / "work").write()
    assert_serves(artifact, meant)
    assert_serves(conversion(artifact, tmp_path / "again").write(), meant)
    # Once this fails, transformers has learnt it, and the note can go.
    with pytest.raises(RuntimeError):
        load(artifact)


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


@pytest.mark.parametrize(
    ("part", "said"), [("weight_g_idx", "act-order"), ("bitmask", "sparse storage")]
)
def test_compressed_tensors_that_no_engine_loads_is_refused_by_name(part, said, compressed):
    edit_tensors(compressed, lambda tensors: tensors.update({f"{LAYER}.{part}": torch.ones(2)}))
    assert said in refusal(compressed)


@pytest.mark.parametrize("part", ["weight_packed", "weight_scale", "weight_shape"])
def test_compressed_tensors_with_a_part_missing_is_refused(part, compressed):
    edit_tensors(compressed, lambda tensors: tensors.pop(f"{LAYER}.{part}"))
    problem = checked(compressed).problems[0]
    assert (problem.code, LAYER in problem.message) == ("tensor_missing", True)
