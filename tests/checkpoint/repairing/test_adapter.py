"""Adapters saved by PEFT, merged by Audition, and compared with what PEFT itself computes."""

import shutil

import peft
import pytest
import torch
import transformers

from audition.checkpoint.reading.source import HubAccess
from tests.support.models import checked, conversion, edit_json, load, logits, save, tiny, tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trained(model, folder, base, save_options=None, **options):
    settings = {"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "down_proj"], **options}
    tuned = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    tuned.save_pretrained(folder, **(save_options or {}))
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(base))
    return tuned


CASES = {
    "plain": ({}, {}),
    "all linear layers, rank-stabilised": (
        {},
        {"target_modules": "all-linear", "use_rslora": True},
    ),
    "patterns": (
        {},
        {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"layers.1.mlp.down_proj": 40}},
    ),
    "one layer": ({}, {"layers_to_transform": [0]}),
    "a pattern of modules": ({}, {"target_modules": r".*\.1\..*_proj"}),
    "DoRA": ({}, {"use_dora": True}),
    "a pickle": ({}, {"save_options": {"safe_serialization": False}}),
    "trained biases": ({"kind": "qwen2"}, {"bias": "all"}),
    "embeddings and head": ({}, {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}),
    "whole modules": ({}, {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
    "a tied head alone": ({"tie_word_embeddings": True}, {"modules_to_save": ["lm_head"]}),
    "tied embeddings alone": ({"tie_word_embeddings": True}, {"target_modules": ["embed_tokens"]}),
    "a tied base left tied": ({"tie_word_embeddings": True}, {}),
    "kept tied": (
        {"tie_word_embeddings": True},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "Conv1D": ({"kind": "gpt2"}, {"target_modules": ["c_attn", "c_proj"]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_merged_adapter_gives_pefts_logits(case, tmp_path):
    shape, options = CASES[case]
    base = save(tiny(**shape), tmp_path / "base")
    expected = logits(trained(tiny(**shape), tmp_path / "adapter", base, **options))
    assert not torch.allclose(expected, logits(tiny(**shape)), atol=0.01)
    artifact = conversion(tmp_path / "adapter", tmp_path / "work").write()
    torch.testing.assert_close(logits(load(artifact)), expected, atol=1e-4, rtol=0)


def test_an_adapter_with_new_tokens_brings_its_tokenizer_and_embeddings(tmp_path):
    base, model, grown = save(tiny(), tmp_path / "base"), tiny(), tokenizer()
    grown.add_tokens(["<mood>"])
    model.resize_token_embeddings(len(grown))
    tuned = trained(model, tmp_path / "adapter", base, {"save_embedding_layers": True})
    grown.save_pretrained(tmp_path / "adapter")
    converting = conversion(tmp_path / "adapter", tmp_path / "work", "w8")
    artifact = converting.write()
    torch.testing.assert_close(logits(load(artifact)), logits(tuned), atol=0.1, rtol=0)
    assert transformers.AutoTokenizer.from_pretrained(artifact).encode("<mood>") == [1, 512]
    # Measured against base plus adapter, which is far from the base alone.
    assert converting.measure().mean_kl < 0.001


def test_an_adapters_own_chat_template_is_the_one_served(tmp_path):
    base, template = (
        save(tiny(), tmp_path / "base"),
        "{% for m in messages %}{{ m.content }}{% endfor %}",
    )
    trained(tiny(), tmp_path / "adapter", base)
    shutil.copy(base / "tokenizer_config.json", tmp_path / "adapter")
    edit_json(tmp_path / "adapter/tokenizer_config.json", chat_template=template)
    artifact = conversion(tmp_path / "adapter", tmp_path / "work").write()
    assert transformers.AutoTokenizer.from_pretrained(artifact).chat_template == template


def test_a_qlora_adapter_is_told_to_name_the_unquantized_base(tmp_path):
    base = save(tiny(), tmp_path / "base")
    trained(tiny(), tmp_path / "adapter", base)
    edit_json(base / "config.json", quantization_config={"load_in_4bit": True})
    (problem,) = checked(tmp_path / "adapter").problems
    assert (problem.code, "base_model_name_or_path" in problem.fix) == (
        "adapter_base_unavailable",
        True,
    )


def test_a_reward_adapter_brings_its_head(tmp_path):
    base, classifier = (
        save(tiny(), tmp_path / "base"),
        transformers.AutoModelForSequenceClassification,
    )
    model = classifier.from_pretrained(base, num_labels=1)
    tuned = trained(model, tmp_path / "adapter", base, task_type="SEQ_CLS")
    artifact = conversion(
        base, tmp_path / "work", role="reward", reward_repo=tmp_path / "adapter"
    ).write()
    torch.testing.assert_close(logits(load(artifact, classifier)), logits(tuned), atol=1e-4, rtol=0)


def test_a_base_on_the_hub_is_pinned_and_decides_the_key(hub, tmp_path):
    access = HubAccess(hub.url)
    commit = hub.publish("lora/base", save(tiny(), tmp_path / "base"))
    tuned = trained(tiny(), tmp_path / "adapter", "lora/base")
    hub.publish("lora/adapter", tmp_path / "adapter")
    before = checked("lora/adapter", access)
    assert before.commits["model"]["lora/base"] == commit
    artifact = conversion("lora/adapter", tmp_path / "work", access=access).write()
    torch.testing.assert_close(logits(load(artifact)), logits(tuned), atol=1e-4, rtol=0)
    hub.publish("lora/base", save(tiny(seed=1), tmp_path / "base"))
    assert checked("lora/adapter", access).recipes["model"].key != before.recipes["model"].key


@pytest.mark.parametrize("base", ["nobody/nothing", "", "LOCAL", "lora/orphan"])
def test_a_base_that_cannot_be_had_is_refused(base, hub, tmp_path):
    """A repo on the Hub may not name a folder here, even one that exists."""
    base = save(tiny(), tmp_path / "base") if base == "LOCAL" else base
    trained(tiny(), tmp_path / "adapter", base)
    hub.publish("lora/orphan", tmp_path / "adapter")
    (problem,) = checked("lora/orphan", HubAccess(hub.url)).problems
    assert problem.code == "adapter_base_unavailable"
    assert repr(str(base)) in problem.message


@pytest.mark.parametrize(
    ("base_shape", "settings", "code"),
    [
        ({"intermediate_size": 96}, {}, "adapter_mismatch"),
        ({"num_hidden_layers": 1}, {}, "adapter_mismatch"),
        ({"num_hidden_layers": 3}, {}, "adapter_mismatch"),
        ({}, {"target_modules": ["q_proj", "down_proj", "v_proj"]}, "adapter_mismatch"),
        ({}, {"lora_alpha": float("nan")}, "adapter_mismatch"),
        ({}, {"r": 8}, "adapter_mismatch"),
        ({}, {"peft_type": "IA3"}, "adapter_unsupported"),
        ({}, {"init_lora_weights": "pissa"}, "adapter_unsupported"),
    ],
)
def test_an_adapter_that_cannot_be_merged_faithfully_is_refused(
    base_shape, settings, code, tmp_path
):
    trained(tiny(), tmp_path / "adapter", save(tiny(**base_shape), tmp_path / "base"))
    edit_json(tmp_path / "adapter/adapter_config.json", **settings)
    assert [problem.code for problem in checked(tmp_path / "adapter").problems] == [code]
