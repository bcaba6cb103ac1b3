"""The text model of a multimodal repo is stored alone, and gives the whole model's logits."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from audition.base.errors import PermanentError
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.repairing.multimodal import text_config
from audition.serving.loading import end_of_text_ids
from audition.storage.folder import folder_of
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
    tiny_multimodal,
    tokenizer,
)
from tests.training.jobs import dialogues, run_here, specified

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WEIGHTS = "model.safetensors"
UP = "language_model.model.layers.1.mlp.up_proj.weight"
LONG = ["gemma4", "llama4", "llava", "qwen2_vl", "qwen3_5", "qwen3_5_moe", "qwen3_vl"]


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("old_names", [True, False])
@pytest.mark.parametrize(
    "kind",
    ["gemma3", "qwen2_5_vl", *map(long, [*LONG, "mistral3", "qwen3_vl_moe", "cohere2_vision"])],
)
def test_the_text_model_gives_the_whole_models_logits(kind, old_names, tmp_path):
    model = tiny_multimodal(kind)
    repo = save(model, tmp_path / "repo", save_original_format=old_names)
    assert "Only its text model" in checked(repo).notes[0]
    artifact = conversion(repo, tmp_path / "work").write()
    alone = load(artifact)
    assert config_of(artifact)["architectures"] == [type(alone).__name__]
    assert "vision_config" not in config_of(artifact)
    assert text_config(config_of(repo))["model_type"] == alone.config.model_type
    torch.testing.assert_close(logits(alone), logits(model), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["mistral3", *map(long, [*LONG, "gemma3", "qwen3_vl_moe"])])
def test_the_text_model_is_quantized_and_passes_the_gate(kind, tmp_path):
    model = tiny_multimodal(kind)
    repo = save(model, tmp_path / "repo")
    assert checked(repo).quantized_share > 0.4
    converting = conversion(repo, tmp_path / "work", "w8")
    ids = held_out_ids(artifact := converting.write())
    divergence = mean_kl(logits(model, ids), logits(load(artifact), ids))
    assert 0 < converting.measure().mean_kl == pytest.approx(divergence, rel=0.02)
    assert divergence < 0.01


@pytest.mark.parametrize("transposed", [True, False])
def test_experts_are_read_whichever_way_round_they_are_stored(transposed, tmp_path):
    model = tiny_multimodal("qwen3_vl_moe")
    repo = save(model, tmp_path / "repo", save_original_format=False)
    if transposed:
        edit_tensors(
            repo, lambda ts: {k: v.mT.contiguous() if v.ndim == 3 else v for k, v in ts.items()}
        )
    alone = load(conversion(repo, tmp_path / "work").write())
    torch.testing.assert_close(logits(alone), logits(model), atol=1e-5, rtol=0)


def test_a_cap_on_logits_that_the_whole_model_ignores_is_left_out(tmp_path):
    model = tiny_multimodal("gemma3", text={"final_logit_softcapping": 1.0})
    alone = load(conversion(save(model, tmp_path / "repo"), tmp_path / "work").write())
    torch.testing.assert_close(logits(alone), logits(model), atol=1e-5, rtol=0)


def test_shards_of_towers_are_neither_fetched_nor_counted(tmp_path):
    repo = save(tiny_multimodal("llava"), tmp_path / "repo")
    tensors = {key: value.clone() for key, value in load_file(repo / WEIGHTS).items()}
    (repo / WEIGHTS).unlink()
    towers, text = (repo / f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
    save_file({k: v for k, v in tensors.items() if "language" not in k}, towers)
    save_file({k: v for k, v in tensors.items() if "language" in k}, text)
    found = checked(repo)
    assert [file.name for file in found.recipes["model"].weight_files] == [text.name]
    rest = sum(path.stat().st_size for path in repo.iterdir() if path != towers)
    assert found.estimate.download_bytes == rest


def test_what_only_the_outer_config_says_is_carried_over(tmp_path):
    model = tiny_multimodal("qwen3_vl", tie_word_embeddings=True).bfloat16()
    repo = save(model, tmp_path / "repo")
    (repo / "generation_config.json").unlink()
    text = {k: v for k, v in config_of(repo)["text_config"].items() if k != "dtype"}
    edit_json(
        repo / "config.json", "dtype", text_config=text, torch_dtype="bfloat16", eos_token_id=[4]
    )
    artifact = conversion(repo, tmp_path / "work").write()
    alone = transformers.AutoModelForCausalLM.from_pretrained(artifact)
    assert alone.lm_head.weight is alone.model.embed_tokens.weight
    assert (config_of(artifact)["dtype"], end_of_text_ids(artifact)) == ("bfloat16", {2, 4})


def test_an_older_config_ties_only_what_its_text_config_ties(tmp_path):
    model = tiny_multimodal("mistral3", tie_word_embeddings=False)
    repo = save(model, tmp_path / "repo")
    edit_json(repo / "config.json", "tie_word_embeddings")
    artifact = conversion(repo, tmp_path / "work").write()
    assert config_of(artifact)["tie_word_embeddings"] is False
    assert torch.equal(logits(load(artifact)), logits(model))
    edit_tensors(repo, lambda tensors: tensors.pop("language_model.lm_head.weight"))
    assert [problem.code for problem in checked(repo).problems] == ["tensor_missing"]


def test_an_image_token_needs_no_embedding_row(tmp_path):
    repo, grown = (
        save(tiny_multimodal("llava", image_token_index=512), tmp_path / "repo"),
        tokenizer(),
    )
    grown.add_tokens(["<image>"], special_tokens=True)
    grown.save_pretrained(repo)
    assert not checked(conversion(repo, tmp_path / "work").write()).problems
    grown.add_tokens(["<mood>"])
    grown.save_pretrained(repo)
    (problem,) = checked(repo).problems
    assert problem.message.endswith("rows: '<mood>'.")


def test_a_quantized_text_model_passes_through_with_its_modules_renamed(tmp_path):
    quantized = conversion(save(tiny(), tmp_path / "text"), tmp_path / "a", "w8").write()
    tensors, plain = load_file(quantized / WEIGHTS), load_file(tmp_path / "text" / WEIGHTS)
    kept = ("model.layers.0.mlp.down_proj.", "model.layers.1.self_attn.")
    tensors = {k: v.clone() for k, v in tensors.items() if not k.startswith(kept)}
    tensors |= {k: v for k, v in plain.items() if k.startswith(kept)}
    repo = save(tiny_multimodal("llava"), tmp_path / "repo")
    edit_tensors(
        repo,
        lambda ts: (
            {k: v for k, v in ts.items() if "language" not in k}
            | {f"language_model.{k}": v for k, v in tensors.items()}
        ),
    )
    ignore = [
        "language_model.lm_head",
        "model.language_model.layers.0.mlp.down_proj",
        r"re:language_model\.model\.layers\.1\.self_attn",
        "re:vision_tower.*",
    ]
    settings = config_of(quantized)["quantization_config"] | {"ignore": ignore}
    edit_json(repo / "config.json", quantization_config=settings)
    alone = load(conversion(repo, tmp_path / "work", "w4").write())
    assert 0 < mean_kl(logits(tiny()), logits(alone)) < 0.005


@pytest.mark.parametrize(
    "rename",
    ["module.{}".format, lambda name: name.removeprefix("language_model.")],
    ids=["a wrapper's prefix", "saved from the causal class"],
)
def test_other_spellings_are_repaired(rename, tmp_path):
    repo = save(model := tiny_multimodal("llava"), tmp_path / "repo")
    edit_tensors(repo, lambda tensors: {rename(k): v for k, v in tensors.items()})
    assert torch.equal(logits(load(conversion(repo, tmp_path / "work").write())), logits(model))


def configured(**changes):
    return lambda repo: edit_json(repo / "config.json", **changes)


def edited(change):
    return lambda repo: edit_tensors(repo, change)


def of_kind(kind):
    return lambda repo: (repo / "config.json").write_text(json.dumps({"model_type": kind}))


REFUSED = {
    "a tensor missing": (edited(lambda ts: ts.pop(UP)), "tensor_missing", "layers.1.mlp.up_proj"),
    "a wrong shape": (
        edited(lambda ts: ts.update({UP: torch.ones(8, 8)})),
        "tensor_shape",
        "[8, 8]",
    ),
    "unmerged LoRA": (
        edited(lambda ts: ts.update({UP.replace("weight", "lora_A.weight"): torch.ones(2, 64)})),
        "unmerged_lora",
        "lora_A",
    ),
    "a classifier": (
        configured(architectures=["LlavaForSequenceClassification"]),
        "not_a_causal_model",
        "SequenceClassification",
    ),
    "layers that attend to the image": (of_kind("mllama"), "not_a_causal_model", "no causal class"),
    "a prompt read both ways": (of_kind("paligemma"), "not_a_causal_model", "both directions"),
    "an encoder and a decoder": (of_kind("florence2"), "not_a_causal_model", "no text model"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_broken_or_inseparable_text_model_is_refused_with_the_cause(case, tmp_path):
    damage, code, said = REFUSED[case]
    damage(repo := save(tiny_multimodal("llava"), tmp_path / "repo"))
    (problem,) = checked(repo).problems
    assert (problem.code, said in problem.message) == (code, True)


def test_a_bad_number_matters_only_in_the_text_model(tmp_path):
    repo = save(tiny_multimodal("llava"), tmp_path / "repo")
    edit_tensors(repo, lambda ts: ts["multi_modal_projector.linear_1.weight"].fill_(torch.nan))
    conversion(repo, tmp_path / "a", "w8").write()
    edit_tensors(repo, lambda tensors: tensors[UP][0, 0].fill_(torch.nan))
    with pytest.raises(PermanentError, match=r"weights_not_finite.*layers\.1\.mlp\.up_proj"):
        conversion(repo, tmp_path / "b", "w8").write()


def test_a_multimodal_model_is_no_reward_model(tmp_path):
    reward = save(tiny_multimodal("gemma3"), tmp_path / "reward")
    (problem,) = checked(save(tiny(), tmp_path / "repo"), reward_repo=reward).problems
    assert (problem.code, "multimodal" in problem.message) == ("not_a_reward_model", True)


def adapter_on(kind, folder, **options):
    base = save(tiny_multimodal(kind), folder / "base")
    tuned = peft.get_peft_model(tiny_multimodal(kind), peft.LoraConfig(r=4, **options)).eval()
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    tuned.save_pretrained(folder / "adapter")
    edit_json(folder / "adapter" / "adapter_config.json", base_model_name_or_path=str(base))
    return tuned


@pytest.mark.parametrize("old_names", [False, True])
def test_an_adapter_is_merged_into_the_text_model(old_names, tmp_path):
    patterns = {} if old_names else {"language_model.layers.1.self_attn.q_proj": 40}
    tuned = adapter_on("gemma3", tmp_path, target_modules=["q_proj"], alpha_pattern=patterns)
    if old_names:
        edit_tensors(
            tmp_path / "adapter",
            lambda ts: {
                k.replace("model.language_model.", "language_model.model."): v
                for k, v in ts.items()
            },
            "adapter_model.safetensors",
        )
    merged = load(conversion(tmp_path / "adapter", tmp_path / "work").write())
    assert not torch.allclose(logits(tuned), logits(tiny_multimodal("gemma3")), atol=0.01)
    torch.testing.assert_close(logits(merged), logits(tuned), atol=1e-4, rtol=0)


def test_an_adapter_on_the_towers_alone_is_refused(tmp_path):
    adapter_on("gemma3", tmp_path, target_modules=["fc1"])
    (problem,) = checked(tmp_path / "adapter").problems
    assert (problem.code, "for the text model" in problem.message) == ("adapter_mismatch", True)


@pytest.mark.parametrize(
    "kind", [long("gemma3"), long("qwen3_5_moe"), long("llama4"), long("gemma4")]
)
def test_a_fine_tune_of_a_multimodal_base_is_its_text_model_tuned(kind, tmp_path):
    base = save(model := tiny_multimodal(kind), tmp_path / "base")
    spec = specified(tmp_path, base, dialogues(9), max_steps=2)
    tuned = load(out := folder_of(run_here(spec, tmp_path / "node").output_uri))
    assert 0 < mean_kl(logits(model), logits(tuned)) < 0.5
    assert not checked(out).problems


def test_a_text_model_with_no_classifier_is_refused_as_a_reward_models_base(tmp_path):
    base, rows = save(tiny_multimodal("cohere2_vision"), tmp_path / "base"), tmp_path / "rows.jsonl"
    rows.touch()
    finetune = read_finetune({"base_model": base, "dataset": rows, "objective": "reward"})
    with pytest.raises(PermanentError, match=r"base_unsupported.*no classifier"):
        check_base(finetune, HubAccess())
