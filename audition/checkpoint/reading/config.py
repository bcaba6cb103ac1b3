"""A repo's JSON settings, with everything taken out that could make a loader run or fetch code."""

import codecs
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from audition.checkpoint.reading.selection import TOKENIZER_FILES
from audition.checkpoint.reading.snapshot import parse_json
from audition.checkpoint.recipe import SourceFile

_KEPT_FILES = (*TOKENIZER_FILES, "generation_config.json")
_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json")

# `auto_map` names a repo's own code, the `…_implementation` keys can name a kernel on the Hub,
# and the rest point a loader at other files.
_LOADER_KEYS = ("auto_map", "custom_pipelines", "transformers_weights", "name_or_path")
_LOADER_SUFFIXES = ("_implementation", "_file", "_files")
# Left over from tracing or debugging, these change what a forward pass returns.
_OUTPUT_KEYS = ("return_dict", "torchscript", "output_attentions", "output_hidden_states")


def without_code_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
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
    """The ids that end a text. A config names none, one or a list."""
    named = settings.get("eos_token_id")
    return [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, int)]


def description_files(
    files: Iterable[SourceFile],
    read: Callable[[SourceFile], bytes],
    tokenizer_changes: Mapping[str, Any],
) -> dict[str, bytes]:
    """The tokenizer and the generation settings, as they go into an artifact."""
    kept = {file.name: file for file in files if file.name in _KEPT_FILES}
    contents = {name: read(file).removeprefix(codecs.BOM_UTF8) for name, file in kept.items()}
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
