"""Repos as people really upload them: served as their author meant, or refused with the cause."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file

from audition.base.errors import PermanentError
from audition.checkpoint.checking.preflight import refuse_without_room
from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.vocabulary import Vocabulary
from audition.submission.policy import Policy
from tests.support.models import (
    checked,
    conversion,
    edit_json,
    edit_tensors,
    load,
    logits,
    save,
    tiny,
    tokenizer,
)

UP = "model.layers.1.mlp.up_proj.weight"
WEIGHTS = "model.safetensors"


@pytest.fixture
def repo(tmp_path):
    return save(tiny(), tmp_path / "repo")


def write_index(repo, name, files):
    (repo / name).write_text(json.dumps({"weight_map": {f"t{n}": f for n, f in enumerate(files)}}))


def pickle_weights(repo, shards=1, extra=None, **options):
    tensors = {**{k: v.clone() for k, v in load_file(repo / WEIGHTS).items()}, **(extra or {})}
    (repo / WEIGHTS).unlink()
    names = [f"pytorch_model-{n + 1:05}-of-{shards:05}.bin" for n in range(shards)]
    for n, name in enumerate(names if shards > 1 else ["pytorch_model.bin"]):
        torch.save(dict(list(tensors.items())[n::shards]), repo / name, **options)
    if shards > 1:
        write_index(repo, "pytorch_model.bin.index.json", names)


def remove(repo, *patterns):
    for path in [path for pattern in patterns for path in repo.glob(pattern)]:
        path.unlink()


def cut(path, keep):
    path.write_bytes(path.read_bytes()[:keep])


def renamed(rename):
    return lambda repo: edit_tensors(repo, lambda ts: {rename(k): v for k, v in ts.items()})


def added(**tensors):
    return lambda repo: edit_tensors(repo, lambda ts: ts.update(tensors))


def configured(*removed, **changes):
    return lambda repo: edit_json(repo / "config.json", *removed, **changes)


def shard_without_index(repo):
    remove(repo, WEIGHTS)
    tiny().save_pretrained(repo, max_shard_size="200KB")
    remove(repo, "*.index.json")


def add_tokens(repo):
    grown = tokenizer()
    grown.add_tokens(["<mood>", "<scene>"])
    grown.save_pretrained(repo)


def use_bom(repo):
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        (repo / name).write_bytes(b"\xef\xbb\xbf" + (repo / name).read_bytes())


def use_utf16(repo):
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"):
        (repo / name).write_bytes((repo / name).read_bytes().decode().encode("utf-16"))


ACCEPTED = {
    "stale index": lambda repo: write_index(repo, "pytorch_model.bin.index.json", ["gone.bin"]),
    "pickle": pickle_weights,
    "pickle shards": lambda repo: pickle_weights(repo, 3),
    "old pickle": lambda repo: pickle_weights(repo, _use_new_zipfile_serialization=False),
    "stale safetensors index beside pickles": lambda repo: (
        pickle_weights(repo),
        write_index(repo, "model.safetensors.index.json", ["gone.safetensors"]),
    ),
    "shards without an index": shard_without_index,
    "DDP prefix": renamed("module.{}".format),
    "compile and DDP prefixes": renamed("module._orig_mod.{}".format),
    "PEFT prefix": renamed("base_model.model.{}".format),
    "Lightning prefix": renamed("model.{}".format),
    "wrapped layers": renamed(lambda k: k.replace(".mlp.", "._checkpoint_wrapped_module.mlp.")),
    "old buffers and a value head": added(
        **{
            "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8),
            "v_head.weight": torch.ones(2),
        }
    ),
    "an auto_map that is not needed": configured(auto_map={"AutoModelForCausalLM": "code.Model"}),
    "a kernel named in the config": configured(attn_implementation="someone/kernel"),
    "outputs as tuples": configured(return_dict=False),
    "byte order marks": use_bom,
    "UTF-16": use_utf16,
    "an unread file in Latin-1": lambda repo: (repo / "vocab.txt").write_bytes(b"caf\xe9\n"),
}


@pytest.mark.parametrize("kind", ACCEPTED)
def test_a_repairable_repo_gives_the_logits_that_its_author_meant(kind, repo, tmp_path):
    ACCEPTED[kind](repo)
    (repo / "code.py").write_text("raise SystemExit('the repo ran')")
    artifact = conversion(repo, tmp_path / "work").write()
    assert torch.equal(logits(load(artifact)), logits(tiny()))
    assert (
        not {"auto_map", "attn_implementation"}
        & json.loads((artifact / "config.json").read_text()).keys()
    )
    assert not list(artifact.glob("*.py"))


def test_repairs_are_noted(repo):
    ACCEPTED["DDP prefix"](repo)
    ACCEPTED["stale safetensors index beside pickles"](repo)
    notes = " ".join(checked(repo).notes)
    assert "gone.safetensors" in notes
    assert "prefix" in notes


def test_a_stale_index_beside_the_preferred_weights_is_noted(repo):
    ACCEPTED["stale index"](repo)
    assert "gone.bin" in " ".join(checked(repo).notes)


def test_a_second_complete_set_of_weights_is_noted(repo, tmp_path):
    tiny(seed=1).save_pretrained(tmp_path / "later", max_shard_size="200KB")
    shutil.copytree(tmp_path / "later", repo, dirs_exist_ok=True)
    (note,) = checked(repo).notes
    assert f"two complete sets of weights. Using {WEIGHTS}" in note


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_tokenizer_whose_class_misreads_its_file_is_used_as_saved(kind, tmp_path):
    repo = save(tiny(kind, vocab_size=520), tmp_path / "repo")
    edit_json(repo / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    served, text = (
        Vocabulary.load(conversion(repo, tmp_path / "work").write()),
        "Hello there,\nit's 42",
    )
    assert served.opened(served.encode(text)) == tokenizer().encode(text)
    assert served.continuation(served.encode(text)) == text


def test_infinity_in_a_config_is_read_as_transformers_writes_it(tmp_path):
    model = tiny("mamba2")
    assert "__float__" in (save(model, tmp_path / "repo") / "config.json").read_text()
    assert torch.equal(
        logits(load(conversion(tmp_path / "repo", tmp_path / "work").write())), logits(model)
    )


def with_dtypes_mixed():
    model = tiny()
    model.model.layers[0].mlp.half()
    model.model.layers[1].self_attn.bfloat16()
    model.model.layers[1].mlp.up_proj.weight.data[3] = 0
    return model


@pytest.mark.parametrize(
    "make",
    [lambda: tiny(tie_word_embeddings=True), lambda: tiny(vocab_size=640), with_dtypes_mixed],
    ids=["tied head", "spare embedding rows", "mixed dtypes and a row of zeros"],
)
@pytest.mark.parametrize(("profile", "tolerance"), [("none", 0), ("w8", 0.1)])
def test_an_unusual_but_sound_model_is_accepted(make, profile, tolerance, tmp_path):
    artifact = conversion(save(make(), tmp_path / "repo"), tmp_path / "work", profile).write()
    torch.testing.assert_close(
        logits(load(artifact)), logits(make().float()), atol=tolerance, rtol=0
    )


def test_older_config_spellings_give_what_transformers_gives_on_the_source(repo, tmp_path):
    old = {
        "rope_theta": 50.0,
        "rope_scaling": {"type": "linear", "factor": 4.0},
        "torch_dtype": "float32",
    }
    configured("rope_parameters", "dtype", **old)(repo)
    expected = logits(load(repo))
    assert not torch.allclose(expected, logits(tiny()), atol=0.01)
    assert torch.equal(logits(load(conversion(repo, tmp_path / "work").write())), expected)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("made-by-a-pickle",)


def replaced_by(model):
    return lambda repo: (shutil.rmtree(repo), save(model(), repo))


def indexing(*files):
    return lambda repo: (remove(repo, WEIGHTS), write_index(repo, f"{WEIGHTS}.index.json", files))


def quantized_with(**settings):
    return configured(quantization_config=settings)


REFUSED = {
    "absent shards": (
        indexing("a-1.safetensors", "a-2.safetensors"),
        "missing_shards",
        "a-1.safetensors, a-2",
    ),
    "a gap in the numbering": (
        lambda repo: (shard_without_index(repo), remove(repo, "model-00002-*")),
        "missing_shards",
        "model-00002-of-",
    ),
    "an index that climbs out": (indexing("../repo/x.safetensors"), "unsafe_path", "../repo"),
    "an index with an absolute path": (indexing("/x.safetensors"), "unsafe_path", "/x.safe"),
    "no weights": (lambda repo: remove(repo, WEIGHTS), "weights_missing", "no model.safetensors"),
    "no config": (lambda repo: remove(repo, "config.json"), "config_missing", "config.json"),
    "a cut-off config": (lambda repo: cut(repo / "config.json", 40), "file_corrupt", "config.json"),
    "an impossible config": (configured(hidden_size="wide"), "config_invalid", "hidden_size"),
    "a config of endless layers": (configured(num_hidden_layers=10**9), "config_invalid", "layers"),
    "a pickle with code": (
        lambda repo: pickle_weights(repo, extra={"x": Payload()}),
        "unsafe_pickle",
        "mkdir",
    ),
    "a pickle with more": (
        lambda repo: pickle_weights(repo, extra={"epoch": 3}),
        "unsafe_pickle",
        "flat",
    ),
    "a pickle that torch cannot vet": (
        lambda repo: pickle_weights(repo, pickle_protocol=4),
        "unsafe_pickle",
        "protocol 4",
    ),
    "a cut-off pickle": (
        lambda repo: (pickle_weights(repo), cut(repo / "pytorch_model.bin", 9000)),
        "file_corrupt",
        "pytorch_model.bin",
    ),
    "unmerged LoRA": (
        added(**{UP.replace("weight", "lora_A.weight"): torch.ones(2, 64)}),
        "unmerged_lora",
        "lora_A",
    ),
    "no head": (
        lambda repo: edit_tensors(repo, lambda ts: ts.pop("lm_head.weight")),
        "tensor_missing",
        "tie",
    ),
    "a tensor missing": (
        lambda repo: edit_tensors(repo, lambda ts: ts.pop(UP)),
        "tensor_missing",
        UP,
    ),
    "a layer missing": (configured(num_hidden_layers=3), "tensor_missing", "model.layers.2."),
    "a layer too many": (configured(num_hidden_layers=1), "tensor_unexpected", "model.layers.1."),
    "a wrong shape": (added(**{UP: torch.ones(128, 32)}), "tensor_shape", f"{UP} is [128, 32]"),
    "added tokens": (add_tokens, "tokenizer_mismatch", "'<mood>', '<scene>'"),
    "no tokenizer": (lambda repo: remove(repo, "tokenizer*"), "tokenizer_missing", "tokenizer"),
    "a tokenizer's config alone": (
        lambda repo: remove(repo, "tokenizer.json"),
        "tokenizer_missing",
        "tokenizer",
    ),
    "a broken tokenizer": (
        lambda repo: cut(repo / "tokenizer.json", 99),
        "tokenizer_invalid",
        "does not load",
    ),
    "an LFS pointer": (
        lambda repo: (repo / WEIGHTS).write_text(
            "version https://git-lfs.github.com/spec/v1\noid 0\n"
        ),
        "lfs_pointer",
        WEIGHTS,
    ),
    "cut-off weights": (lambda repo: cut(repo / WEIGHTS, -10), "file_corrupt", f"{WEIGHTS} in"),
    "empty weights": (lambda repo: cut(repo / WEIGHTS, 0), "file_corrupt", f"{WEIGHTS} in"),
    "bitsandbytes": (quantized_with(load_in_4bit=True), "unsupported_quantization", "bitsandbytes"),
    "undeclared bitsandbytes": (
        added(**{f"{UP}.absmax": torch.ones(2)}),
        "unsupported_quantization",
        "bitsandbytes",
    ),
    "undeclared integers": (
        added(**{UP: torch.ones(128, 64, dtype=torch.int8)}),
        "unsupported_quantization",
        "I8",
    ),
    "AWQ": (quantized_with(quant_method="awq", bits=4), "unsupported_quantization", "AWQ"),
    "exl2": (quantized_with(quant_method="exl2"), "unsupported_quantization", "exl2"),
    "GGUF only": (
        lambda repo: (repo / WEIGHTS).rename(repo / "q4.gguf"),
        "unsupported_quantization",
        "GGUF",
    ),
    "custom code": (
        configured(model_type="mine", auto_map={"AutoConfig": "code.C"}),
        "custom_code",
        "never run",
    ),
    "an unknown architecture": (
        configured(model_type="mine"),
        "unsupported_architecture",
        "'mine'",
    ),
    "an encoder": (replaced_by(lambda: tiny("bert")), "not_a_causal_model", "Bert"),
    "a classifier": (
        replaced_by(lambda: tiny(labels=1)),
        "not_a_causal_model",
        "SequenceClassification",
    ),
    "a vision model": (
        lambda repo: (repo / "config.json").write_text('{"model_type": "vit"}'),
        "not_a_causal_model",
        "vit",
    ),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_broken_repo_is_refused_from_its_metadata_with_the_cause(
    kind, repo, tmp_path, monkeypatch
):
    damage, code, said = REFUSED[kind]
    damage(repo)
    monkeypatch.chdir(tmp_path)
    found = checked(repo)
    (problem,) = found.problems
    assert problem.code == code
    assert said in problem.message
    assert problem.fix
    assert not found.recipes
    assert [path.name for path in tmp_path.iterdir()] == ["repo"]


def test_every_problem_is_reported_at_once(repo, tmp_path):
    indexing("gone.safetensors")(repo)
    remove(repo, "tokenizer*")
    reward = save(tiny(labels=3), tmp_path / "reward")
    found = checked(repo, reward_repo=reward, max_input_tokens=5000)
    codes = [problem.code for problem in found.problems]
    assert codes == [
        "missing_shards",
        "tokenizer_missing",
        "not_a_reward_model",
        "context_exceeded",
    ]


@pytest.mark.parametrize("profile", ["none", "w8"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_bad_number_stops_the_conversion_and_names_its_tensor(value, profile, repo, tmp_path):
    edit_tensors(repo, lambda tensors: tensors[UP][5, 7].fill_(value))
    with pytest.raises(PermanentError, match=f"weights_not_finite.*{UP}"):
        conversion(repo, tmp_path / "work", profile).write()


def test_a_language_model_is_no_reward_model(repo):
    (problem,) = checked(repo, reward_repo=repo).problems
    assert (problem.code, "score.weight" in problem.message) == ("not_a_reward_model", True)


def test_the_tokenizer_preset_needs_a_chat_template(repo):
    remove(repo, "chat_template.jinja")
    assert [p.code for p in checked(repo, formatter="tokenizer").problems] == [
        "chat_template_missing"
    ]


def test_too_big_is_refused_with_both_figures(repo, monkeypatch):
    (problem,) = checked(repo, policy=Policy(max_download_gb=0.0001)).problems
    assert problem.code == "too_large"
    assert problem.message.count(" kB") == 2
    assert "limit is 100 kB" in problem.message
    recipes = list(checked(repo).recipes.values())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 2000))
    with pytest.raises(PermanentError, match=r"too_large.*needs \d+ kB.*has 2 kB free"):
        refuse_without_room(recipes, repo / "not yet made")


def test_a_folder_that_changes_after_preflight_is_not_converted(repo, tmp_path):
    recipe = checked(repo).recipes["model"]
    edit_tensors(repo, lambda tensors: tensors[UP].mul_(2))
    with pytest.raises(PermanentError, match="source_changed"):
        DirectConversion(recipe, HubAccess(), tmp_path / "work")
