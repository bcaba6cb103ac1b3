"""Chooses which of a repo's files are the model, from the listing and the index alone."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from audition.base.errors import Problem, RefusedError, listed
from audition.checkpoint.reading.prequantized import unsupported
from audition.storage.manifest import MANIFEST

ADAPTER_CONFIG = "adapter_config.json"
MODEL_CARD = "README.md"
VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
)
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
CONFIG_FILES = (
    "config.json",
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
)

# In the order in which transformers looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NUMBERED = re.compile(r"(model|pytorch_model)-\d{5}-of-(\d{5})\.(safetensors|bin)")
_SHARD = re.compile(r"\d-of-\d")
_CONSOLIDATED = re.compile(r"consolidated[-.\w]*\.(safetensors|pth)")
_EXL2 = re.compile(r"output(-\d+-of-\d+)?\.safetensors")


@dataclass
class Selection:
    side_files: list[str] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    is_adapter: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def select(repo: str, names: Collection[str], read_json: Callable[[str], Any]) -> Selection:
    """Choose the side files and the weights, or an adapter. Problems are returned, not raised."""
    side_files = (*CONFIG_FILES, *TOKENIZER_FILES, MANIFEST)
    chosen = Selection([name for name in side_files if name in names])
    broken: list[Problem] = []
    rival: list[str] = []
    claimed: set[str] = set()
    for label, named in _weight_sets(names):
        try:
            files = _indexed(label, read_json(label)) if label.endswith(".json") else named
            claimed.update(files)
            complete = _complete(repo, label, files, names)
            chosen.weights = chosen.weights or complete
            # A copy in the other format is usual. A second set in the same one is an older save.
            is_other = not set(complete) <= set(chosen.weights)
            if is_other and _suffix(complete) == _suffix(chosen.weights):
                rival = rival or complete
        except RefusedError as error:
            broken += error.problems
    adapter = [name for name in _ADAPTER_WEIGHTS if name in names][:1]
    # Part of a set is an unfinished upload. An index with none of its files is only left over.
    has_shards = any(name in claimed or _NUMBERED.fullmatch(name) for name in names)
    if not (has_shards or adapter):
        chosen.weights = _lone_file(names)
    if chosen.weights:
        chosen.notes += [f"{p.message} Using {listed(chosen.weights, 2)}." for p in broken[:1]]
        if rival:
            chosen.notes.append(
                f"{repo} has two complete sets of weights. Using {listed(chosen.weights, 2)}, as "
                f"transformers does, and not {listed(rival, 2)}. Delete the one that is outdated."
            )
        if adapter:
            chosen.notes.append(f"{repo} has full weights, so its {adapter[0]} is not applied.")
    elif adapter and ADAPTER_CONFIG in names and not broken:
        chosen.weights, chosen.is_adapter = adapter, True
        chosen.side_files.append(ADAPTER_CONFIG)
    elif not has_shards and (foreign := _foreign_format(repo, names)):
        chosen.problems.append(foreign)
    elif broken:
        chosen.problems += broken[:1]
    else:
        chosen.problems.append(_no_weights(repo, names))
    return chosen


def _weight_sets(names: Collection[str]) -> list[tuple[str, list[str]]]:
    """List each file, index or numbered series that claims to be the model, best first."""
    sets = [(name, [name]) for name in _WEIGHTS if name in names]
    series = sorted({match.groups() for name in names if (match := _NUMBERED.fullmatch(name))})
    # Without an index, one numbered series still says which files belong together. Two do not.
    if len({(stem, suffix) for stem, _, suffix in series}) == len(series):
        for stem, total, suffix in series:
            shards = [f"{stem}-{n + 1:05}-of-{total}.{suffix}" for n in range(int(total))]
            sets.append(("The numbering", shards))
    return sets


def _lone_file(names: Collection[str]) -> list[str]:
    """Return the only safetensors file, which AutoGPTQ names freely, unless it is a shard."""
    lone = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    if len(lone) != 1 or _SHARD.search(lone[0]) or _CONSOLIDATED.fullmatch(lone[0]):
        return []
    return lone


def _indexed(name: str, index: Any) -> list[str]:
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or {type(v) for v in weight_map.values()} != {str}:
        raise RefusedError(
            "file_corrupt",
            f"{name} has no usable weight_map.",
            "Save the model again with `save_pretrained`, and upload the whole folder.",
        )
    return sorted(set(weight_map.values()))


def _complete(repo: str, label: str, shards: list[str], names: Collection[str]) -> list[str]:
    if unsafe := [name for name in shards if _escapes(name)]:
        raise RefusedError(
            "unsafe_path",
            f"{label} in {repo} names files outside the repo: {listed(map(repr, unsafe))}.",
            "Save the model again with `save_pretrained`, which writes plain file names.",
        )
    if missing := [name for name in shards if name not in names]:
        raise RefusedError(
            "missing_shards",
            f"{label} in {repo} names files that are not there: {listed(missing, 100)}.",
            "Upload the missing files, or delete the index if it is left from an earlier save.",
        )
    return shards


def _suffix(names: list[str]) -> str:
    return PurePosixPath(names[0]).suffix


def _escapes(name: str) -> bool:
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts or "\\" in name or not name.isprintable()


def _foreign_format(repo: str, names: Collection[str]) -> Problem | None:
    """Name weights that only another program reads. Such repos often keep their source's index."""
    if any(map(_EXL2.fullmatch, names)):
        return unsupported(repo, "exl2").problems[0]
    if "qmodel.pt" in names:
        return unsupported(repo, "HQQ").problems[0]
    if own := sorted(filter(_CONSOLIDATED.fullmatch, names)):
        return Problem(
            "weights_missing",
            f"{repo} holds its weights only in Mistral's or Meta's own format ({listed(own, 2)}, "
            "described by params.json), which transformers does not read.",
            "Submit the model in transformers' format, with config.json and model.safetensors.",
        )
    if any(re.search(r"\.gguf($|[.-])", name.lower()) for name in names):
        return Problem(
            "unsupported_quantization",
            f"{repo} holds its weights only as GGUF, which Audition does not read.",
            "Submit the repo that the GGUF files were made from.",
        )
    return None


def _no_weights(repo: str, names: Collection[str]) -> Problem:
    elsewhere = [name for name in sorted(names) if name.endswith((".safetensors", ".bin"))]
    seen = f" It has {listed(elsewhere, 4)}." if elsewhere else ""
    return Problem(
        "weights_missing",
        f"{repo} has no model.safetensors, pytorch_model.bin, index of shards, or adapter with its "
        f"adapter_config.json at its top level.{seen}",
        "Upload the output of `save_pretrained` to the top level of the repo.",
    )
