"""FP8 checkpoints keep their bytes, and are served as the weights that those stand for."""

import json

import pytest
import torch
from safetensors.torch import load_file

from audition.base.errors import PermanentError
from audition.serving.loading import load_model
from tests.support.models import checked, conversion, edit_json, edit_tensors, load, logits, long
from tests.support.quantized import assert_serves, quantized_repo, refusal

LAYER = "model.layers.0.mlp.down_proj"
WEIGHTS = "model.safetensors"


def in_fp8(block=None, scale="weight_scale", shape=None, inputs=None):
    """A scale for each block, or for the tensor. A width of None stands for a whole row."""

    def quantize(weight):
        height, width = block or weight.shape
        width = width or weight.shape[1]
        tiles = [rows.split(width, 1) for rows in weight.split(height)]
        scales = torch.tensor([[tile.abs().max() / 448 for tile in row] for row in tiles])
        spread = torch.kron(scales, torch.ones(height, width))[: len(weight), : weight.shape[1]]
        rounded = (weight / spread).to(torch.float8_e4m3fn)
        parts = {"weight": rounded, scale: scales if shape is None else scales.reshape(shape)}
        if inputs:
            parts[inputs] = torch.rand(()) / 100 + 0.02
        return rounded.float() * spread, parts

    return quantize


def fp8(**settings):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", **settings}


def blocks(*block):
    return in_fp8(block, "weight_scale_inv"), fp8(fmt="e4m3", weight_block_size=list(block))


def compressed(strategy, inputs=None, status="compressed", **weights):
    arguments = {"num_bits": 8, "type": "float", "strategy": strategy, **weights}
    group = {"targets": ["Linear"], "weights": arguments, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": status,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    }


STATIC = fp8(activation_scheme="static")
FORMS = {
    "static": (in_fp8(shape=(), inputs="input_scale"), {**STATIC, "ignored_layers": ["lm_head"]}),
    "dynamic": (in_fp8(shape=()), fp8()),
    "Mistral's": (
        in_fp8(scale="weight_scale_inv", shape=(), inputs="activation_scale"),
        {**STATIC, "weight_block_size": None},
    ),
    "ModelOpt's": (
        in_fp8(shape=(), inputs="input_scale"),
        {"quant_method": "modelopt", "quant_algo": "FP8"},
    ),
    "fbgemm": (in_fp8((1, None)), {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}),
    "blocks": blocks(32, 32),
    "blocks that do not divide": blocks(48, 40),
    "compressed by tensor": (in_fp8(shape=(1,)), compressed("tensor")),
    "compressed by channel": (in_fp8((1, None)), compressed("channel")),
    "compressed in blocks": (in_fp8((48, 32)), compressed("block", block_structure=[48, 32])),
}
QUICK_EXPERTS = ("static", "blocks that do not divide", "compressed in blocks")


def contents(folder):
    """Each tensor's type and bytes, under one spelling of its name."""
    return {
        name.removesuffix("_inv").replace("activation_scale", "input_scale"): (
            tensor.dtype,
            tensor.flatten().view(torch.uint8).numpy().tobytes(),
        )
        for name, tensor in load_file(folder / WEIGHTS).items()
    }


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        *((form, "llama") for form in FORMS),
        *((f, "qwen3_moe") if f in QUICK_EXPERTS else long(f, "qwen3_moe") for f in FORMS),
        *(long(form, "mixtral") for form in FORMS),
    ],
)
def test_fp8_keeps_its_bytes_and_is_served_as_meant(form, kind, tmp_path):
    meant = quantized_repo(repo := tmp_path / "repo", *FORMS[form], kind)
    artifact = conversion(repo, tmp_path / "work", "w4").write()
    assert contents(artifact) == contents(repo)
    assert_serves(artifact, meant)


@pytest.mark.parametrize("form", ["static", "dynamic", "blocks", "blocks that do not divide"])
def test_plain_transformers_loads_the_weights_that_were_meant(form, tmp_path):
    meant = quantized_repo(tmp_path / "repo", *FORMS[form], plain=["o_proj"])
    loaded = load(conversion(tmp_path / "repo", tmp_path / "work").write())
    # It rounds the activations too, as FP8 kernels would.
    assert 0 < (logits(loaded) - logits(meant)).std() < 0.2 * logits(meant).std()
    weights = loaded.state_dict()
    for name, weight in meant.state_dict().items():
        assert torch.equal(weights[name], weight), name


@pytest.mark.usefixtures("no_gpu")
def test_experts_in_blocks_load_in_plain_transformers_as_their_source_does(tmp_path):
    meant = quantized_repo(tmp_path / "repo", *FORMS["blocks"], "qwen3_moe")
    artifact = conversion(tmp_path / "repo", tmp_path / "work").write()
    for folder in (tmp_path / "repo", artifact):
        torch.testing.assert_close(logits(load(folder)), logits(meant), atol=1e-5, rtol=0)


@pytest.mark.usefixtures("no_gpu")
def test_activations_are_rounded_where_transformers_rounds_those_of_the_source(tmp_path):
    inputs = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    meant = quantized_repo(tmp_path / "repo", in_fp8((1, None)), compressed("channel", inputs))
    served = logits(load_model(conversion(tmp_path / "repo", tmp_path / "work").write(), "model"))
    assert torch.equal(served, logits(load(tmp_path / "repo")))
    assert not torch.allclose(served, logits(meant), atol=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"quantization_status": "frozen", "format": "naive-quantized"},
        {"ignore": ["language_model.lm_head"]},
        {
            "config_groups": {
                "group_0": {
                    "targets": ["re:language_model.*proj"],
                    "weights": {"num_bits": 8, "type": "float", "strategy": "tensor"},
                }
            }
        },
    ],
    ids=["an older status", "ignored by another name", "targeted by another name"],
)
def test_a_compressed_config_that_would_mislead_a_loader_is_mended(changes, tmp_path):
    quantize, settings = FORMS["compressed by tensor"]
    meant = quantized_repo(tmp_path / "repo", quantize, settings | changes)
    artifact = conversion(tmp_path / "repo", tmp_path / "work").write()
    torch.testing.assert_close(logits(load(artifact)), logits(meant), atol=1e-5, rtol=0)
    recipe = checked(tmp_path / "repo").recipes["model"]
    assert recipe.key != recipe.model_copy(update={"quantization_config": settings | changes}).key


def test_pickled_fp8_is_kept_and_its_cache_scales_are_not(tmp_path):
    meant = quantized_repo(repo := tmp_path / "repo", *FORMS["static"])
    expected, tensors = contents(repo), load_file(repo / WEIGHTS)
    tensors["model.layers.0.self_attn.kv_scale"] = torch.tensor(0.1)
    torch.save({name: each.clone() for name, each in tensors.items()}, repo / "pytorch_model.bin")
    (repo / WEIGHTS).unlink()
    artifact = conversion(repo, tmp_path / "work").write()
    assert contents(artifact) == expected
    assert_serves(artifact, meant)


def test_fp8_is_counted_at_a_byte_a_weight_and_split_by_whole_blocks(tmp_path):
    meant = quantized_repo(tmp_path, *blocks(64, 64))
    found, tensors = checked(tmp_path), load_file(tmp_path / WEIGHTS).values()
    side = sum(file.size for file in found.recipes["model"].side_files)
    assert found.estimate.stored_bytes - side == sum(tensor.nbytes for tensor in tensors)
    on_gpu = sum(tensor.numel() * min(2, tensor.element_size()) for tensor in tensors)
    assert found.footprint.weight_bytes == on_gpu
    quantized = sum(tensor.numel() for tensor in tensors if tensor.element_size() == 1)
    assert found.quantized_share == quantized / meant.num_parameters()
    assert not found.footprint.splits_over(2)


@pytest.mark.parametrize("form", ["static", "compressed by channel"])
@pytest.mark.parametrize("part", ["weight", "weight_scale"])
def test_nan_in_fp8_stops_the_conversion(form, part, tmp_path):
    quantized_repo(tmp_path / "repo", *FORMS[form])
    name = f"{LAYER}.{part}"
    edit_tensors(tmp_path / "repo", lambda tensors: tensors[name].view(-1)[-1:].fill_(torch.nan))
    with pytest.raises(PermanentError, match=f"weights_not_finite.*{name} "):
        conversion(tmp_path / "repo", tmp_path / "work").write()


def without(part):
    return lambda tensors: tensors.pop(f"{LAYER}.{part}")


def changed(part, change):
    name = f"{LAYER}.{part}"
    return lambda tensors: tensors.update({name: change(tensors[name])})


UNSUPPORTED = "unsupported_quantization"


@pytest.mark.parametrize(
    ("form", "damage", "code", "said"),
    [
        ("blocks", without("weight_scale_inv"), "tensor_missing", LAYER),
        ("static", without("input_scale"), "tensor_missing", LAYER),
        ("blocks", changed("weight_scale_inv", lambda s: s[:1]), "tensor_shape", LAYER),
        ("compressed in blocks", changed("weight_scale", lambda s: s[:1]), "tensor_shape", LAYER),
        ("blocks", changed("weight", lambda w: w.float()), "tensor_unexpected", LAYER),
        ("blocks", changed("weight", lambda w: w.view(torch.int8)), UNSUPPORTED, "MXFP4"),
        ("blocks", changed("weight", lambda w: w.view(torch.float8_e5m2)), UNSUPPORTED, "E5M2"),
        ("blocks", changed("weight_scale_inv", lambda s: s.byte()), UNSUPPORTED, "MXFP8"),
    ],
)
def test_fp8_that_is_not_whole_is_refused_with_the_cause(form, damage, code, said, tmp_path):
    quantized_repo(tmp_path, *FORMS[form])
    edit_tensors(tmp_path, damage)
    assert said in refusal(tmp_path, code)


def test_fp8_that_only_modelopts_file_declares_is_kept(tmp_path):
    meant = quantized_repo(repo := tmp_path / "repo", *FORMS["ModelOpt's"])
    edit_json(repo / "config.json", "quantization_config")
    (repo / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "FP8"}}))
    assert_serves(conversion(repo, tmp_path / "work").write(), meant)
