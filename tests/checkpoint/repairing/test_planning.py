"""Repairs that transformers does not need, and vLLM does."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tests.support.artifacts import with_only_the_head
from tests.support.models import checked, conversion, edit_json, load, logits, save, tiny


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_neox"])
def test_a_tied_head_that_stands_alone_is_stored_as_transformers_would_save_it(kind, tmp_path):
    model = tiny(kind, tie_word_embeddings=True)
    repo = save(model, tmp_path / "repo")
    names = set(load_file(repo / "model.safetensors"))
    assert checked(repo, quantization="none").recipes["model"].layout is None
    with_only_the_head(repo)
    artifact = conversion(repo, tmp_path / "work").write()
    assert set(load_file(artifact / "model.safetensors")) == names
    assert torch.equal(logits(load(artifact)), logits(model))
    # An artifact of the same files, with the head as it came, is not reused.
    recipe = checked(repo, quantization="none").recipes["model"]
    assert recipe.key != recipe.model_copy(update={"layout": None}).key


def test_the_quality_gate_finds_the_embeddings_that_were_stored_as_the_head(tmp_path):
    with_only_the_head(save(tiny(tie_word_embeddings=True), tmp_path / "repo"))
    converting = conversion(tmp_path / "repo", tmp_path / "work", "w8")
    converting.write()
    assert 0 < converting.measure().mean_kl < 0.01


@pytest.mark.parametrize("named", [None, [], ["LlamaModel"], ["LLaMAForCausalLM"], ["OwnModel"]])
def test_the_stored_config_names_the_causal_class(named, tmp_path):
    repo = save(tiny(), tmp_path / "repo")
    assert not checked(repo).notes
    edit_json(repo / "config.json", architectures=named)
    assert "LlamaForCausalLM" in " ".join(checked(repo).notes)
    config = conversion(repo, tmp_path / "work").write() / "config.json"
    assert json.loads(config.read_text())["architectures"] == ["LlamaForCausalLM"]


def test_a_layer_that_vllm_loads_only_unpacked_stays_so_under_a_key_of_its_own(tmp_path):
    recipe = checked(save(tiny("bloom"), tmp_path), quantization="w8").recipes["model"]
    packed = {tensor.name.split(".")[-2] for tensor in recipe.tensors if tensor.quantize}
    assert packed == {"dense", "dense_h_to_4h", "dense_4h_to_h"}
    assert recipe.key != recipe.model_copy(update={"layout": None}).key
