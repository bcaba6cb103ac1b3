import pickle

import pytest
import torch

from audition.base.errors import RefusedError
from audition.checkpoint.reading.headers import read_headers
from audition.checkpoint.reading.source import FolderSource, HubAccess


def shapes_in(folder):
    files = FolderSource(str(folder)).listing("main").files.values()
    return {name: (t.shape, t.dtype) for name, t in read_headers(list(files), HubAccess()).items()}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3])
def test_shapes_and_types_are_those_that_torch_saved(zipped, protocol, tmp_path):
    # More than 256 objects, so that the pickle has long memo indices too.
    tensors = {f"t{n}": torch.ones(n, 2, dtype=torch.bfloat16) for n in range(1, 100)}
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save(tensors, tmp_path / "weights.bin", **options)
    assert shapes_in(tmp_path) == {name: (t.shape, "BF16") for name, t in tensors.items()}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (pickle.EMPTY_DICT + pickle.LONG_BINPUT + (10**6).to_bytes(4, "little"), "file_corrupt"),
        (pickle.BYTEARRAY8 + (1).to_bytes(8, "little") + b"x" + pickle.EMPTY_DICT, "unsafe_pickle"),
    ],
    ids=["a memo index out of range", "an opcode of a later protocol"],
)
def test_a_pickle_cannot_ask_for_more_memory_than_it_fills(body, code, tmp_path):
    (tmp_path / "weights.bin").write_bytes((pickle.PROTO + b"\x02" + body + pickle.STOP) * 4)
    with pytest.raises(RefusedError, match=code):
        shapes_in(tmp_path)
