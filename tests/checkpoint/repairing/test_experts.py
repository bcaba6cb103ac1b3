"""Mixtures of experts: the experts are quantized, and the routers are left."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from audition.base.errors import PermanentError
from audition.checkpoint.quantizing import streaming
from audition.checkpoint.reading.source import HubAccess
from audition.serving.loading import load_model
from audition.training.base_model import check_base
from audition.training.reading import read_finetune
from tests.support.models import (
    checked,
    conversion,
    edit_json,
    edit_tensors,
    held_out_ids,
    load,
    logits,
    long,
    mean_kl,
    save,
    tiny,
)

WEIGHTS = "model.safetensors"
EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"
GEMMA_4 = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}


def rounded(model, bits, *, experts=True):
    """The model with its blocks' matrices at the nearest level, in groups of 32 or 64 inputs."""
    matrices = {
        name: weight.mT if "Llama4" in type(model).__name__ and weight.ndim == 3 else weight
        for name, weight in model.state_dict().items()
        if ".layers." in name or "per_layer_model_projection" in name
        if weight.ndim == 2 or (experts and ".experts." in name)
        if not re.search(r"\.(gate|router|shared_expert_gate)\.|_bias$", name)
    }
    group = 64 if all(weight.shape[-1] % 64 == 0 for weight in matrices.values()) else 32
    half = 2 ** (bits - 1)
    for weight in matrices.values():
        groups = weight.unflatten(-1, (-1, group))
        step = groups.abs().amax(-1, keepdim=True) / (half - 0.5)
        weight.copy_(((groups / step).round().clamp(-half, half - 1) * step).flatten(-2))
    return model


@pytest.mark.parametrize(
    ("kind", "stacked", "bits"),
    [
        ("mixtral", False, 8),
        ("qwen3_moe", True, 4),
        ("llama4_text", True, 8),
        long("mixtral", True, 4),
        long("qwen2_moe", False, 4),
        long("qwen3_moe", False, 8),
        long("glm4_moe", False, 8),
        long("deepseek_v3", False, 4),
        long("olmoe", False, 8),
        long("phimoe", False, 8),
        long("qwen3_5_moe_text", True, 8),
    ],
)
def test_experts_load_in_plain_transformers_as_rounded_and_the_gate_measures_that(
    kind, stacked, bits, tmp_path
):
    model = tiny(kind)
    repo = save(model, tmp_path / "repo", save_original_format=not stacked, max_shard_size="300KB")
    converting = conversion(repo, tmp_path / "work", f"w{bits}")
    artifact = converting.write()
    stored, ids = load(artifact), held_out_ids(artifact)
    torch.testing.assert_close(logits(stored), logits(rounded(tiny(kind), bits)), atol=1e-4, rtol=0)
    divergence = mean_kl(logits(model, ids), logits(stored, ids))
    assert 0 < converting.measure().mean_kl == pytest.approx(divergence, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "changes"), [("gpt_oss", {}), long("granitemoe", {}), long("gemma4_text", GEMMA_4)]
)
def test_experts_that_transformers_cannot_load_quantized_are_left_with_a_note(
    kind, changes, tmp_path
):
    repo = save(tiny(kind, **changes), tmp_path / "repo")
    assert "experts of" in checked(repo).notes[0]
    converting = conversion(repo, tmp_path / "work", "w8")
    stored, expected = load(converting.write()), rounded(tiny(kind, **changes), 8, experts=False)
    torch.testing.assert_close(logits(stored), logits(expected), atol=1e-4, rtol=0)
    assert converting.measure().mean_kl > 0
    assert is_ignored("model.layers.0.mlp.experts.0.gate_proj", converting.folder)


def is_ignored(module, artifact):
    """As vLLM reads the list: a whole name, or a pattern from its start."""
    ignore = json.loads((artifact / "config.json").read_text())["quantization_config"]["ignore"]
    return any(re.match(e[3:], module) if e.startswith("re:") else e == module for e in ignore)


@pytest.mark.usefixtures("no_gpu")
def test_stacked_experts_are_stored_as_published_ones_are_and_as_vllm_reads_them(tmp_path):
    def artifact(name, **options):
        repo = save(tiny("mixtral").bfloat16(), tmp_path / name, **options)
        return conversion(repo, tmp_path / f"{name}-work", "w4").write()

    folders = [artifact("apart"), artifact("stacked", save_original_format=False)]
    assert len({(folder / WEIGHTS).read_bytes() for folder in folders}) == 1
    stored, block = load_file(folders[1] / WEIGHTS), "model.layers.0.block_sparse_moe"
    assert stored[f"{block}.experts.3.w2.weight_packed"].shape == (64, 128 // 8)
    assert stored[f"{block}.experts.3.w2.weight_scale"].shape == (64, 128 // 64)
    assert stored[f"{block}.gate.weight"].dtype == torch.bfloat16
    assert is_ignored(f"{block}.gate", folders[1])
    assert not is_ignored(f"{block}.experts.0.gate_proj", folders[1])
    served = load_model(folders[1], "model").model.layers[0].mlp.experts
    assert served.gate_up_proj.dtype == served.down_proj.dtype == torch.float32


@pytest.mark.parametrize("stacked", [False, True])
def test_experts_are_stored_as_they_came_when_nothing_is_quantized(stacked, tmp_path):
    repo = save(tiny("mixtral"), tmp_path / "repo", save_original_format=not stacked)
    artifact = conversion(repo, tmp_path / "work").write()
    assert torch.equal(logits(load(artifact)), logits(tiny("mixtral")))


def test_stacked_experts_are_cut_from_a_pickle_too(tmp_path):
    repo = save(tiny("qwen3_moe"), tmp_path / "repo", save_original_format=False)
    expected = conversion(repo, tmp_path / "a", "w8").write() / WEIGHTS
    torch.save(load_file(repo / WEIGHTS), repo / "pytorch_model.bin")
    (repo / WEIGHTS).unlink()
    stored = conversion(repo, tmp_path / "b", "w8").write() / WEIGHTS
    assert stored.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    "kind", [long("mixtral"), long("qwen2_moe"), long("llama4_text"), long("glm4_moe")]
)
def test_gptq_calibrates_experts(kind, tmp_path):
    model = tiny(kind)
    repo = save(model, tmp_path / "repo")
    nearest, calibrated = (conversion(repo, tmp_path / p, p) for p in ("w4", "gptq-w4"))
    nearest.write()
    artifact = calibrated.write()
    ids, measured = held_out_ids(artifact), calibrated.measure().mean_kl
    divergence = mean_kl(logits(model, ids), logits(load(artifact), ids))
    assert measured == pytest.approx(divergence, rel=0.01)
    assert measured < 0.9 * nearest.measure().mean_kl


def test_the_gate_holds_one_block_of_experts_at_a_time(tmp_path, monkeypatch):
    model = tiny("qwen3_moe", num_hidden_layers=3)
    converting = conversion(save(model, tmp_path / "repo"), tmp_path / "work", "w8")
    converting.write()
    held, assign = [], streaming._assign

    def counting(target, name, value):
        assign(target, name, value)
        real = (w for w in target.parameters() if w.is_contiguous() and not w.is_meta)
        held.append(sum(weight.numel() for weight in real))

    monkeypatch.setattr(streaming, "_assign", counting)
    converting.measure()
    assert max(held) == sum(weight.numel() for weight in model.model.layers[0].parameters())


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("glm4_moe", "model.layers.2"),
        long("deepseek_v3", "model.layers.2"),
        long("qwen3_5_moe_text", "mtp.layers.0"),
    ],
)
def test_layers_for_multi_token_prediction_are_not_downloaded(kind, layer, tmp_path):
    repo = save(tiny(kind), tmp_path / "repo")
    (repo / WEIGHTS).rename(repo / "model-00001-of-00002.safetensors")
    parts = ("eh_proj", "mlp.experts.0.up_proj")
    spare = {f"{layer}.{part}.weight": torch.ones(96, 64) for part in parts}
    save_file(spare, repo / "model-00002-of-00002.safetensors")
    found = checked(repo)
    assert f"{layer}.eh_proj" in " ".join(found.notes)
    assert len(found.recipes["model"].weight_files) == 1
    artifact = conversion(repo, tmp_path / "work").write()
    assert torch.equal(logits(load(artifact)), logits(tiny(kind)))


def test_an_ordinary_layer_too_many_is_not_taken_for_multi_token_prediction(tmp_path):
    repo = save(tiny("glm4_moe", num_hidden_layers=3), tmp_path / "repo")
    edit_json(repo / "config.json", num_hidden_layers=2, num_nextn_predict_layers=1)
    assert [problem.code for problem in checked(repo).problems] == ["tensor_unexpected"]


def without(*names):
    return lambda tensors: {k: v for k, v in tensors.items() if not k.startswith(names)}


DAMAGE = {
    "a slice missing": (without(EXPERT), "tensor_missing", EXPERT),
    "an expert missing": (without("model.layers.1.mlp.experts.2."), "tensor_missing", EXPERT),
    "all experts missing": (without("model.layers.1.mlp.experts."), "tensor_missing", "experts"),
    "an expert misnumbered": (
        lambda ts: {k.replace("1.mlp.experts.2.", "1.mlp.experts.4."): v for k, v in ts.items()},
        "tensor_unexpected",
        "experts.4.",
    ),
    "a wrong shape": (
        lambda ts: ts.update({EXPERT: torch.ones(96, 32)}),
        "tensor_shape",
        f"{EXPERT} is [96, 32], not [96, 64]",
    ),
    "experts both stacked and apart": (
        lambda ts: ts.update({"model.layers.1.mlp.experts.down_proj": torch.ones(4, 64, 96)}),
        "tensor_unexpected",
        "experts.0.down_proj",
    ),
    "a layer too many": (
        lambda ts: ts.update({EXPERT.replace(".1.", ".2."): torch.ones(96, 64)}),
        "tensor_unexpected",
        "model.layers.2.",
    ),
    "no head": (without("lm_head"), "tensor_missing", "tie"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_broken_mixture_is_refused_by_the_tensors_name(case, tmp_path):
    damage, code, said = DAMAGE[case]
    edit_tensors(repo := save(tiny("qwen3_moe"), tmp_path / "repo"), damage)
    assert said in {problem.code: problem.message for problem in checked(repo).problems}[code]


def test_a_bad_number_in_a_stack_names_its_expert(tmp_path):
    model = tiny("qwen3_moe")
    model.model.layers[1].mlp.experts.gate_up_proj.data[2, 100, 3] = torch.nan
    repo = save(model, tmp_path / "repo", save_original_format=False)
    with pytest.raises(PermanentError, match=f"weights_not_finite.*{EXPERT}"):
        conversion(repo, tmp_path / "work", "w8").write()


def test_what_training_leaves_behind_is_repaired(tmp_path):
    model = tiny("qwen3_moe", num_experts=64, moe_intermediate_size=8)
    repo = save(model, tmp_path / "repo")
    edit_tensors(repo, lambda tensors: {f"module.{k}": v for k, v in tensors.items()})
    edit_json(repo / "config.json", output_router_logits=True)
    stored = load(conversion(repo, tmp_path / "work").write())
    assert torch.equal(logits(stored), logits(model))
    assert not stored.config.output_router_logits


@pytest.mark.parametrize("stacked", [False, True])
def test_an_adapter_trained_on_each_expert_is_merged(stacked, tmp_path):
    model, adapter = tiny("qwen3_moe"), tmp_path / "adapter"
    base = save(model, tmp_path / "base", save_original_format=not stacked)
    tensors = {}
    for layer, block in enumerate(model.model.layers):
        for expert, weight in enumerate(block.mlp.experts.gate_up_proj.data):
            a, b = torch.randn(2, 64) / 8, torch.randn(96, 2) / 8
            weight[96:] += 3 * b @ a
            name = f"base_model.model.model.layers.{layer}.mlp.experts.{expert}.up_proj"
            tensors |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}
    adapter.mkdir()
    save_file(tensors, adapter / "adapter_model.safetensors")
    settings = {"r": 2, "lora_alpha": 6, "target_modules": ["up_proj"]}
    (adapter / "adapter_config.json").write_text(
        json.dumps({**settings, "base_model_name_or_path": str(base)})
    )
    merged = load(conversion(adapter, tmp_path / "work").write())
    torch.testing.assert_close(logits(merged), logits(model), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "stacked", "target"),
    [("qwen2_moe", False, "up_proj"), ("qwen2_moe", True, "up_proj"), ("mixtral", False, "gate")],
)
def test_a_fine_tune_of_experts_or_their_router_is_refused_at_its_check(
    kind, stacked, target, tmp_path
):
    base = save(tiny(kind), tmp_path / "base", save_original_format=not stacked)
    (rows := tmp_path / "rows.jsonl").touch()

    def check(*targets):
        fields = {"base_model": base, "dataset": rows, "lora": {"target_modules": list(targets)}}
        return check_base(read_finetune(fields), HubAccess())

    check("q_proj")
    with pytest.raises(PermanentError, match=f"base_unsupported.*names {target}, which"):
        check("q_proj", target)
