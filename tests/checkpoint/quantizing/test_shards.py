import hashlib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from audition.base.errors import PermanentError
from audition.checkpoint.quantizing import shards
from audition.checkpoint.recipe import Planned, Scheme, Shard, SourceTensor

DTYPES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
W8 = Scheme(bits=8, group_size=64)

# From an independent implementation in numpy. An artifact's key promises the same bytes for the
# same source, so a change to these needs a new FORMAT_VERSION.
DIGESTS = {
    ("BF16", 4): "91736602bc88667a",
    ("BF16", 8): "98f069e05be26194",
    ("F16", 4): "d3d3b11217471f16",
    ("F16", 8): "a53a7bc848b3a11c",
    ("F32", 4): "ee80e715a6d33584",
    ("F32", 8): "fe534cd3e7672c50",
}


def written(tensors, scheme, folder, change=lambda data: data):
    """Write the tensors as a shard. Those whose names end in `weight` are quantized."""
    save_file(tensors, source := folder / "source.safetensors")
    source.write_bytes(change(source.read_bytes()))
    planned = [
        Planned.copy_of(
            SourceTensor(file="it", key=key, shape=value.shape, dtype=DTYPES[value.dtype])
        ).model_copy(update={"quantize": key.endswith("weight")})
        for key, value in tensors.items()
    ]
    shard, seen = Shard(name="out", tensors=planned), []
    path = shards.write_shard(shard, scheme, {"it": source}, folder, on_tensor=seen.append)
    assert seen == planned
    return path


def awkward_tensors(dtype, width):
    """Rows of every size, from those whose scale underflows to the largest that float16 holds."""
    # Whole numbers and powers of two, so that every machine makes the same values.
    numbers = np.random.RandomState(0).randint(-(2**20), 2**20, (700, width))
    weight = torch.from_numpy(np.ldexp(numbers, np.arange(700)[:, None] // 16 - 50)).float()
    weight = weight.to(dtype)
    weight[3], weight[4], weight[5, 0] = 0, -0.0, torch.finfo(dtype).max
    tensors = {"a.weight": weight, "b.weight": weight[:1].clone(), "embedding": weight.clone()}
    tensors |= {"scalar": torch.tensor(2.5, dtype=dtype), "empty": torch.empty(0, 3, dtype=dtype)}
    return tensors


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [4, 8])
def test_the_same_source_always_gives_the_same_bytes(dtype, bits, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "best_device", lambda: torch.device("cpu"))
    digest = hashlib.sha256()
    for width, group in [(576, 64), (256, 128), (333, None)]:
        scheme = Scheme(bits=bits, group_size=group)
        digest.update(written(awkward_tensors(dtype, width), scheme, tmp_path).read_bytes())
    assert digest.hexdigest()[:16] == DIGESTS[DTYPES[dtype], bits]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["a.weight", "embedding"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_bad_value_at_the_very_end_is_refused(dtype, name, value, tmp_path):
    weight = torch.ones(2100, 64, dtype=dtype)
    weight[-1, -1] = value
    with pytest.raises(PermanentError, match=f"weights_not_finite.*{name}"):
        written({name: weight}, W8, tmp_path)


def test_a_header_whose_offsets_do_not_fit_its_shapes_is_refused(tmp_path):
    tensors = {"a.weight": torch.ones(2, 64), "b.weight": torch.ones(2, 64)}
    with pytest.raises(PermanentError, match=r"file_corrupt.*source\.safetensors"):
        written(tensors, W8, tmp_path, lambda data: data.replace(b"512", b"256"))


def test_a_source_whose_header_is_not_padded_gives_the_same_bytes(tmp_path):
    def unaligned(data):
        length = int.from_bytes(data[:8], "little")
        return (length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :]

    tensors = awkward_tensors(torch.bfloat16, 64)
    expected = written(tensors, W8, tmp_path).read_bytes()
    assert written(tensors, W8, tmp_path, unaligned).read_bytes() == expected


def test_a_shard_that_is_only_copied_leaves_the_gpu_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "best_device", lambda: pytest.fail("It asked for the GPU."))
    embedding = torch.randn(4, 64)
    assert load_file(written({"embedding": embedding}, W8, tmp_path))["embedding"].equal(embedding)
