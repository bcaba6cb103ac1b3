"""Which files are the model, in listings as real repos have them."""

import pytest
import torch
from safetensors.torch import load_file

from audition.checkpoint.reading.selection import select
from tests.support.models import conversion, load, logits, save, tiny

INDEX = "model.safetensors.index.json"


def selected(names, indexed=()):
    return select(
        "a/b", names, lambda name: {"weight_map": dict(zip(indexed, indexed, strict=True))}
    )


@pytest.mark.parametrize(
    "shards",
    [
        [f"model-0000{n}-of-00002.safetensors" for n in range(3)],
        ["model-00001-of-00001.safetensors", "mtp.safetensors"],
        [f"model-0000{n}-of-000002.safetensors" for n in (1, 2)],
    ],
    ids=["numbered from zero", "with one more file", "with a longer count"],
)
def test_shards_that_an_index_names_are_one_set(shards):
    others = ["consolidated.safetensors", "params.json", "original/consolidated.00.pth", "q.gguf"]
    chosen = selected([INDEX, *shards, *others], shards)
    assert (chosen.weights, chosen.notes, chosen.problems) == (shards, [], [])


def test_a_value_head_beside_an_adapter_is_not_taken_for_the_model():
    chosen = selected(["adapter_config.json", "adapter_model.bin", "value_head.safetensors"])
    assert (chosen.is_adapter, chosen.weights) == (True, ["adapter_model.bin"])


def test_an_adapter_does_not_stand_in_for_full_weights_that_were_never_uploaded():
    names = ["adapter_config.json", "adapter_model.safetensors", "config.json", INDEX]
    (problem,) = selected(names, ["model-00001-of-00001.safetensors"]).problems
    assert problem.code == "missing_shards"


@pytest.mark.parametrize(
    "shards",
    [["a.safetensors", "b.safetensors"], [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]],
)
def test_one_shard_of_two_is_not_taken_for_the_model(shards):
    (problem,) = selected([INDEX, shards[0], "q.gguf"], shards).problems
    assert (problem.code, shards[1] in problem.message) == ("missing_shards", True)


@pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.nn.Parameter])
def test_pickled_tensors_may_carry_a_trainers_attributes(kind, tmp_path):
    file = save(tiny(), tmp_path / "repo") / "model.safetensors"
    tensors = {name: kind(tensor.clone()) for name, tensor in load_file(file).items()}
    for tensor in tensors.values():
        tensor.ds_id = 7
    file.unlink()
    torch.save(tensors, file.with_name("pytorch_model.bin"))
    artifact = conversion(tmp_path / "repo", tmp_path / "work").write()
    assert torch.equal(logits(load(artifact)), logits(tiny()))
