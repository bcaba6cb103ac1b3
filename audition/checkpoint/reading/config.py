"""Reads a repo's settings, with everything removed that could make a loader run or fetch code."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from audition.base.errors import RefusedError
from audition.checkpoint.reading.selection import TOKENIZER_FILES
from audition.checkpoint.reading.snapshot import parse_json
from audition.checkpoint.recipe import SourceFile
from audition.inputs.text import decode_text

_KEPT_FILES = (*TOKENIZER_FILES, "generation_config.json")
_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json")

# `auto_map` names a repo's own code, the `…_implementation` keys can name a kernel on the Hub,
# and the rest point a loader at other files.
_LOADER_KEYS = ("auto_map", "custom_pipelines", "transformers_weights", "name_or_path")
_LOADER_SUFFIXES = ("_implementation", "_file", "_files")
# Left over from tracing or debugging, these change what a forward pass returns.
_OUTPUT_KEYS = ("return_dict", "torchscript", "output_attentions", "output_hidden_states")


def without_code_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings without those that name code or files, or change a model's outputs."""
    return {
        key: without_code_settings(value)
        if isinstance(value, dict) and key.endswith("_config")
        else value
        for key, value in settings.items()
        if not (
            key.startswith("_")
            or key in _LOADER_KEYS + _OUTPUT_KEYS
            or key.endswith(_LOADER_SUFFIXES)
            # Left on after training, it adds the routers' loss to every forward pass.
            or (key == "output_router_logits" and value)
        )
    }


def eos_ids(settings: Mapping[str, Any]) -> list[int]:
    """Return the ids that end a text. A config names none, one or a list."""
    named = settings.get("eos_token_id")
    return [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, int)]


def media_token_ids(settings: Mapping[str, Any], rows: int) -> dict[str, int]:
    """Return a config's placeholders for images and sound that lie beyond the embedding's rows."""
    return {
        key: value
        for key, value in settings.items()
        if key.endswith(("_token_id", "_token_index")) and isinstance(value, int) and value >= rows
        if key not in ("bos_token_id", "eos_token_id", "pad_token_id")
    }


def description_files(
    files: Iterable[SourceFile],
    read: Callable[[SourceFile], bytes],
    tokenizer_changes: Mapping[str, Any],
) -> dict[str, bytes]:
    """Return the tokenizer's files and the generation settings, as an artifact holds them."""
    kept = {file.name: file for file in files if file.name in _KEPT_FILES}
    contents = {name: _in_utf8(name, read(file)) for name, file in kept.items()}
    settings = {
        n: without_code_settings(parse_json(kept[n], contents[n]))
        for n in _SETTINGS_FILES
        if n in kept
    }
    if tokenizer_changes:
        settings.setdefault("tokenizer_config.json", {}).update(tokenizer_changes)
    return contents | {
        name: json.dumps(value, indent=2).encode() for name, value in settings.items()
    }


def _in_utf8(name: str, data: bytes) -> bytes:
    """Return a text file in UTF-8 with no byte order mark, which is all that tokenizers read."""
    try:
        return decode_text(data, name).encode()
    except RefusedError:  # It is binary, as tokenizer.model is. Loading the tokenizer judges it.
        return data
