"""Lists the tensors in a weights file from its header, without fetching the weights."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from audition.base.errors import Problem, RefusedError, listed
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.pickles import pickled_tensors
from audition.checkpoint.reading.snapshot import corrupt, refuse_lfs_pointer
from audition.checkpoint.reading.source import HubAccess, ModelSource
from audition.checkpoint.recipe import DTYPE_BYTES, SourceFile, SourceTensor

MAX_HEADER_BYTES = 100_000_000


def read_headers(files: Sequence[SourceFile], access: HubAccess) -> dict[str, SourceTensor]:
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(_read_header, file, access) for file in files]
    tensors: dict[str, SourceTensor] = {}
    problems: list[Problem] = []
    for file, read in zip(files, reads, strict=True):
        try:
            header = {tensor.key: tensor for tensor in read.result()}
            twice = sorted(header.keys() & tensors.keys())
            if twice:
                raise corrupt(file, f"repeats tensors of another shard: {listed(twice, 3)}")
            tensors |= header
        except RefusedError as error:
            problems += error.problems
    if problems:
        raise RefusedError.of(problems)
    return tensors


def is_safetensors(name: str) -> bool:
    return name.endswith(".safetensors")


def _read_header(file: SourceFile, access: HubAccess) -> list[SourceTensor]:
    source = open_source(file.location, access)
    start = source.read(file, 0, 64)
    refuse_lfs_pointer(file, start)
    if is_safetensors(file.name):
        return _safetensors(file, source, int.from_bytes(start[:8], "little"))
    return pickled_tensors(file, source, zipped=start.startswith(b"PK"))


def _safetensors(file: SourceFile, source: ModelSource, length: int) -> list[SourceTensor]:
    if not 2 <= length <= min(MAX_HEADER_BYTES, file.size - 8):
        raise corrupt(file, "is cut off, or is not a safetensors file")
    data = source.read(file, 8, length)
    try:
        header = json.loads(data)
        header.pop("__metadata__", None)
        tensors = [
            SourceTensor(file=file.digest, key=key, shape=entry["shape"], dtype=entry["dtype"])
            for key, entry in header.items()
        ]
        end = max((int(entry["data_offsets"][1]) for entry in header.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise corrupt(file, "has a header that cannot be read") from None
    expected = 8 + length + end
    if expected != file.size:
        state = "is cut off" if file.size < expected else "has bytes after its last tensor"
        raise corrupt(file, f"{state}: it has {file.size:,} bytes and should have {expected:,}")
    if sum(math.prod(t.shape) * DTYPE_BYTES.get(t.dtype, 0) for t in tensors) > end:
        raise corrupt(file, "has a header that lists more data than the file holds")
    return tensors
