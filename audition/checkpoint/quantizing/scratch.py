"""Keeps a conversion's scratch folder down to the tensors that will still be read."""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from pathlib import Path

from safetensors import safe_open

from audition.checkpoint.quantizing.shards import save_tensors
from audition.checkpoint.reading.headers import is_safetensors
from audition.checkpoint.recipe import DTYPE_BYTES, Recipe
from audition.checkpoint.repairing.layout import stored_names


def trim(
    recipe: Recipe,
    downloads: Mapping[str, Path],
    output: Path,
    *,
    written: Container[str],
    uploaded: Container[str],
    measured: Container[str],
) -> None:
    """Delete or shrink the files that are no longer needed whole.

    `downloads` has the weight files that are this conversion's own, by digest. `written` and
    `uploaded` name shards, and `measured` the tensors that the quality gate is done with.
    """
    sources: dict[str, dict[str, int]] = defaultdict(dict)
    has_gate = recipe.quantizes
    for shard in recipe.shards:
        to_measure = [t for t in shard.tensors if has_gate and t.name not in measured]
        to_compare = [tensor for tensor in to_measure if not tensor.is_copy]
        for tensor in to_compare if shard.name in written else shard.tensors:
            for part in tensor.parts():
                # Each expert that is cut from one tensor adds its own share.
                size = math.prod(part.shape) * DTYPE_BYTES.get(part.dtype, 1)
                sources[part.file][part.key] = sources[part.file].get(part.key, 0) + size
        if shard.name in uploaded:
            names = [name for tensor in to_measure for name in stored_names(tensor)]
            _keep_only(output / shard.name, names, sum(map(recipe.scheme.stored_bytes, to_measure)))
    for digest, path in downloads.items():
        _keep_only(path, sources[digest], sum(sources[digest].values()))


def _keep_only(path: Path, names: Collection[str], size: int) -> None:
    """Delete a file that has none of these tensors, or rewrite it if that saves a third."""
    if not names:
        path.unlink(missing_ok=True)
    elif is_safetensors(path.name) and 3 * size < 2 * _tensor_bytes(path):
        draft = path.with_suffix(".draft")  # The store may have a hard link to the file itself.
        with safe_open(path, "pt") as file:
            save_tensors({name: file.get_tensor(name) for name in names}, draft)
        draft.replace(path)


def _tensor_bytes(path: Path) -> int:
    with path.open("rb") as file:
        return path.stat().st_size - 8 - int.from_bytes(file.read(8), "little")
