import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from audition.base.errors import PermanentError
from audition.checkpoint.quantizing import plain_shards, torch_shards
from audition.checkpoint.recipe import Planned, Scheme, Shard, Stored
from tests.support.models import checked, save, tiny

DTYPES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
W8 = Scheme(bits=8, group_size=64)


def written(writer, tensors, scheme, folder, change=lambda data: data):
    """Those whose names end in `weight` are quantized."""
    save_file(tensors, source := folder / "source.safetensors")
    source.write_bytes(change(source.read_bytes()))
    planned = [
        Planned.copy_of(
            Stored(file="it", key=key, shape=value.shape, dtype=DTYPES[value.dtype])
        ).model_copy(update={"quantize": key.endswith("weight")})
        for key, value in tensors.items()
    ]
    shard, seen = Shard(name="out", tensors=planned), []
    writer.write(shard, scheme, {"it": source}, folder / "out", seen.append)
    assert seen == planned
    return (folder / "out").read_bytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("width", "group"), [(576, 64), (256, 128), (333, None)])
def test_numpy_writes_the_very_bytes_that_torch_does(
    dtype, bits, width, group, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch_shards, "best_device", lambda: torch.device("cpu"))
    torch.manual_seed(0)
    # Rows of every size, from those whose scale underflows to the largest that float16 holds.
    weight = (torch.randn(700, width) * torch.logspace(-9, 4, 700)[:, None]).to(dtype)
    weight[3], weight[4], weight[5, 0] = 0, -0.0, torch.finfo(dtype).max
    tensors = {"a.weight": weight, "b.weight": weight[:1].clone(), "embedding": weight.clone()}
    tensors |= {"scalar": torch.tensor(2.5, dtype=dtype), "empty": torch.empty(0, 3, dtype=dtype)}
    scheme = Scheme(bits=bits, group_size=group)
    ours, theirs = (written(w, tensors, scheme, tmp_path) for w in (plain_shards, torch_shards))
    assert ours == theirs


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["a.weight", "embedding"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_bad_value_at_the_very_end_is_refused(dtype, name, value, tmp_path):
    weight = torch.ones(2100, 64, dtype=dtype)
    weight[-1, -1] = value
    with pytest.raises(PermanentError, match=f"weights_not_finite.*{name}"):
        written(plain_shards, {name: weight}, W8, tmp_path)


def test_a_header_whose_offsets_do_not_fit_its_shapes_is_refused(tmp_path):
    tensors = {"a.weight": torch.ones(2, 64), "b.weight": torch.ones(2, 64)}
    with pytest.raises(PermanentError, match=r"file_corrupt.*source\.safetensors"):
        written(plain_shards, tensors, W8, tmp_path, lambda data: data.replace(b"512", b"256"))


def test_a_plain_conversion_on_a_cpu_never_imports_torch(tmp_path):
    recipe = checked(save(tiny(), tmp_path / "repo"), quantization="w8").recipes["model"]
    program = """
import pathlib, sys
from audition.checkpoint.quantizing import direct
from audition.checkpoint import recipe
from audition.checkpoint.quantizing import shards
from audition.checkpoint.reading import source
shards.has_gpu = lambda: False
plan = recipe.Recipe.model_validate_json(sys.stdin.read())
direct.DirectConversion(plan, source.HubAccess(), pathlib.Path(sys.argv[1])).write()
print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path]
    assert subprocess.check_output(command, input=recipe.model_dump_json(), text=True) == "False\n"
    assert (tmp_path / "artifact/model.safetensors").exists()
