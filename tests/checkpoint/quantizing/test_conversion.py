import json
import shutil
import weakref
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load_file

from audition.base.errors import PermanentError
from audition.checkpoint.quantizing import quality, streaming
from audition.checkpoint.quantizing.packing import choose_scales, dequantize, pack, quantize
from audition.checkpoint.quantizing.weights import SourceWeights
from audition.checkpoint.recipe import Scheme
from audition.checkpoint.repairing import layout
from audition.checkpoint.samples import held_out_texts
from audition.submission.policy import Policy
from tests.support.models import (
    checked,
    conversion,
    edit_tensors,
    held_out_ids,
    load,
    logits,
    long,
    mean_kl,
    save,
    tiny,
    tokenizer,
)

QUANTIZABLE = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt_neox",
    "opt",
    *map(long, ["phi3", "glm4", "gemma4_text", "qwen3_5_text"]),
]


@pytest.mark.parametrize("kind", QUANTIZABLE)
def test_the_gate_measures_what_plain_transformers_gives_on_the_artifact(kind, tmp_path):
    model = tiny(kind)
    converting = conversion(save(model, tmp_path / "repo"), tmp_path / "work", "w4")
    artifact = converting.write()
    ids = held_out_ids(artifact)
    wanted, got = logits(model, ids), logits(load(artifact), ids)
    measured = converting.measure()
    assert measured.tokens == ids.numel() == 1536
    assert 0 < measured.mean_kl == pytest.approx(mean_kl(wanted, got), rel=0.01)
    agreement = (wanted.argmax(-1) == got.argmax(-1)).float().mean().item()
    assert measured.top1_agreement == pytest.approx(agreement, abs=0.003)
    assert any(name.endswith("weight_packed") for name in load_file(artifact / "model.safetensors"))


def test_the_gate_holds_one_block_at_a_time(tmp_path, monkeypatch):
    model = tiny(num_hidden_layers=6)
    converting = conversion(save(model, tmp_path / "repo"), tmp_path / "work", "w8")
    converting.write()
    alive, most, assign = [], [0], streaming._assign

    def counting(target, name, value):
        assign(target, name, value)
        if isinstance(value, torch.nn.Parameter) and value.is_contiguous():
            alive.append(weakref.ref(value))
            most[0] = max(most[0], sum(ref().numel() for ref in alive if ref() is not None))

    monkeypatch.setattr(streaming, "_assign", counting)
    converting.measure()
    assert most[0] == sum(weight.numel() for weight in model.model.layers[0].parameters())


def test_the_gate_keeps_up_with_shards_as_they_are_written(tmp_path):
    repo = save(tiny(num_hidden_layers=4), tmp_path / "repo", max_shard_size="150KB")
    recipe = checked(repo, quantization="w8").recipes["model"]
    whole = conversion(repo, tmp_path / "work", "w8")
    folder, late = whole.write(), tmp_path / "late"
    expected, waited = whole.measure(), []
    shutil.copytree(folder, late, ignore=shutil.ignore_patterns("*.safetensors"))

    def arrive(shard):
        waited.append(shard.name)
        with suppress(FileExistsError):
            (late / shard.name).symlink_to(folder / shard.name)

    paths = {file.digest: repo / file.name for file in recipe.files}
    assert quality.measure(recipe, paths, late, arrive) == expected
    assert len(set(waited)) == len(recipe.shards) > 3

    def never(shard):
        if shard is recipe.shards[2]:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        quality.measure(recipe, paths, late, never)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_large_weight_is_quantized_in_parts_to_the_same_bytes(bits):
    weight, scheme = torch.randn(1500, 576).bfloat16(), Scheme(bits=bits, group_size=64)
    packed, scales = quantize(weight, scheme, weight.dtype)
    assert scales.equal(choose_scales(weight, scheme, weight.dtype))
    assert packed.equal(pack(weight, scales, bits))


@pytest.mark.parametrize(("width", "group"), [(128, 128), (192, 64), (96, 32), (44, None)])
@pytest.mark.parametrize(("profile", "limit"), [("w8", 0.001), ("w4", 0.15)])
def test_the_group_comes_from_the_shapes_and_transformers_loads_it(
    width, group, profile, limit, tmp_path
):
    model = tiny(hidden_size=128, head_dim=32, intermediate_size=width, initializer_range=0.05)
    artifact = conversion(save(model, tmp_path / "repo"), tmp_path / "work", profile).write()
    settings = json.loads((artifact / "config.json").read_text())["quantization_config"]
    weights = settings["config_groups"]["group_0"]["weights"]
    assert (weights["num_bits"], weights["group_size"]) == (int(profile[1]), group)
    assert 0 < mean_kl(logits(model), logits(load(artifact))) < limit


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_packing_is_the_librarys_and_rounds_to_the_nearest_level(bits, dtype):
    from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

    weight = torch.randn(8, 128, generator=torch.Generator().manual_seed(0)).to(dtype)
    weight[2] = 0
    scales = choose_scales(weight, Scheme(bits=bits, group_size=32), dtype)
    packed, steps = pack(weight, scales, bits), scales.float().repeat_interleave(32, 1)
    restored = dequantize(packed, scales, bits, 128)
    assert torch.equal(restored, unpack_from_int32(packed, bits, weight.shape) * steps)
    half = 2 ** (bits - 1)
    assert torch.equal(restored, (weight.float() / steps).round().clamp(-half, half - 1) * steps)
    assert ((restored - weight).abs() <= steps).all()


def test_large_outputs_are_sharded_with_a_true_index(tmp_path, monkeypatch):
    repo = save(tiny(), tmp_path / "repo", max_shard_size="300KB")
    whole = logits(load(conversion(save(tiny(), tmp_path / "one"), tmp_path / "a", "w8").write()))
    monkeypatch.setattr(layout, "MAX_SHARD_BYTES", 40_000)
    artifact = conversion(repo, tmp_path / "b", "w8").write()
    shards = sorted(artifact.glob("*.safetensors"))
    index = json.loads((artifact / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(shards) > len(list(repo.glob("*.safetensors"))) > 1
    assert index == {name: shard.name for shard in shards for name in load_file(shard)}
    assert torch.equal(logits(load(artifact)), whole)


def test_the_estimates_are_near_the_real_sizes(tmp_path):
    repo = save(tiny().bfloat16(), tmp_path / "repo")
    found = checked(repo, quantization="w4")
    artifact = conversion(repo, tmp_path / "work", "w4").write()
    assert found.estimate.download_bytes == sum(path.stat().st_size for path in repo.iterdir())
    stored = sum(path.stat().st_size for path in artifact.iterdir())
    assert found.estimate.stored_bytes == pytest.approx(stored, rel=0.05)
    layers = sum(w.numel() for w in tiny().model.layers.parameters() if w.ndim == 2)
    assert found.quantized_share == layers / tiny().num_parameters()


@pytest.mark.parametrize(("kind", "said"), [("gpt2", "Conv1D"), ("mamba", "cannot load mamba")])
def test_what_cannot_load_quantized_is_stored_as_it_is_and_says_so(kind, said, tmp_path):
    repo = save(tiny(kind), tmp_path / "repo")
    found = checked(repo)
    assert (found.quantized_share, said in found.notes[0]) == (0, True)
    artifact = conversion(repo, tmp_path / "work", "w8").write()
    assert torch.equal(logits(load(artifact)), logits(tiny(kind)))


def test_layers_that_transformers_renames_are_quantized_under_a_new_key(tmp_path):
    model = tiny("qwen3_5_text")
    repo = save(model, tmp_path / "repo")
    share = checked(repo).quantized_share
    edit_tensors(
        repo, lambda ts: {k.replace("model.", "model.language_model."): v for k, v in ts.items()}
    )
    found = checked(repo)
    assert found.quantized_share == share > 0.5
    recipe = found.recipes["model"]
    assert recipe.key != recipe.model_copy(update={"layout": None}).key
    converting = conversion(repo, tmp_path / "work", "w8")
    assert 0 < mean_kl(logits(model), logits(load(converting.write()))) < 0.005
    assert 0 < converting.measure().mean_kl < 0.005


def test_the_key_follows_the_content_and_the_quantization_and_nothing_else(tmp_path):
    def key(source, **changes):
        return checked(source, **changes).recipes["model"].key

    repo = save(tiny(), tmp_path / "repo")
    copy = shutil.copytree(repo, tmp_path / "copy")
    (copy / "README.md").write_text("Not the model")
    assert key(repo) == key(copy, temperature=0.1, formatter="chatml")
    other = save(tiny(seed=1), tmp_path / "other")
    tokenizer(chat_template="{{ messages }}").save_pretrained(copy)
    keys = [key(repo, quantization=profile) for profile in ("w8", "w4", "gptq-w4", "none")]
    keys += [key(other), key(copy), key(repo, quantization="gptq-w4", formatter="vicuna")]
    assert len(set(keys)) == len(keys)


def test_gptq_is_closer_to_the_source_than_rounding_and_loads_in_transformers(tmp_path):
    model = tiny()
    repo = save(model, tmp_path / "repo")
    rounded, calibrated = (conversion(repo, tmp_path / p, p) for p in ("w4", "gptq-w4"))
    rounded.write()
    artifact = calibrated.write()
    ids = held_out_ids(artifact)
    measured = calibrated.measure().mean_kl
    assert measured == pytest.approx(
        mean_kl(logits(model, ids), logits(load(artifact), ids)), rel=0.01
    )
    assert measured < 0.9 * rounded.measure().mean_kl
    assert not any("g_idx" in name for name in load_file(artifact / "model.safetensors"))


def test_the_operators_calibration_file_is_rendered_with_the_submissions_formatter(tmp_path):
    repo, file = save(tiny(), tmp_path / "repo"), tmp_path / "chats.jsonl"
    line = json.dumps({"memory": "Café", "chat_history": [{"sender": "User", "message": "Hi"}]})
    file.write_bytes(f"{line}\r\n\r\n".encode("utf-16"))
    options = {"policy": Policy(calibration_file=str(file)), "quantization": "gptq-w4"}
    recipe = checked(repo, formatter="vicuna", **options).recipes["model"]
    assert recipe.calibration == ["Café\n\n\n\nUSER: Hi\nASSISTANT:"]
    file.write_text(f'{line}\n{{"memroy": "x"}}\n')
    (problem,) = checked(repo, **options).problems
    assert (problem.code, "Line 2" in problem.message) == ("calibration_invalid", True)


def test_held_out_text_is_not_calibration_text(tmp_path):
    recipe = checked(save(tiny(), tmp_path), quantization="gptq-w4").recipes["model"]
    lines = [{*"".join(texts).splitlines()} for texts in (recipe.calibration, held_out_texts())]
    assert {line for line in lines[0] & lines[1] if len(line) > 10} == set()


@pytest.mark.parametrize(
    ("profile", "gentler"), [("w4", "gptq-w4"), ("gptq-w4", "w8"), ("w8", "none")]
)
def test_the_gate_suggests_a_gentler_profile(profile, gentler):
    Policy().enforce_quality(profile, 0.001)
    with pytest.raises(PermanentError, match=f"quality_too_low.*is 0.9.*`{gentler}`"):
        Policy().enforce_quality(profile, 0.9)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_quantizes_to_the_same_levels_as_the_cpu(tmp_path):
    recipe = checked(save(tiny(), tmp_path)).recipes["model"]
    paths = {file.digest: tmp_path / file.name for file in recipe.files}
    tensor = next(tensor for tensor in recipe.tensors if tensor.quantize)
    results = []
    for device in ("cpu", "cuda"):
        weight = SourceWeights(paths, torch.device(device)).value(tensor)
        scales = choose_scales(weight, recipe.scheme, torch.float32)
        results.append(dequantize(pack(weight, scales, 8), scales, 8, tensor.shape[1]).cpu())
    assert torch.isclose(*results).float().mean() > 0.999
