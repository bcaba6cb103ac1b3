"""A repo's JSON settings, with everything taken out that could make a loader run or fetch code."""

import json
from collections.abc import Mapping
from typing import Any

from audition.checkpoint.recipe import SourceFile
from audition.checkpoint.selection import TOKENIZER_FILES
from audition.checkpoint.snapshot import parse_json

KEPT_FILES = (*TOKENIZER_FILES, "generation_config.json")

# `auto_map` names a repo's own code, the `…_implementation` keys can name a kernel on the Hub,
# and the rest point a loader at other files.
_LOADER_KEYS = ("auto_map", "custom_pipelines", "transformers_weights", "name_or_path")
_LOADER_SUFFIXES = ("_implementation", "_file", "_files")


def defused(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: defused(value) if isinstance(value, dict) and key.endswith("_config") else value
        for key, value in settings.items()
        if not (key.startswith("_") or key in _LOADER_KEYS or key.endswith(_LOADER_SUFFIXES))
    }


def as_stored(file: SourceFile, data: bytes) -> bytes:
    """One of `KEPT_FILES` as it goes into an artifact."""
    if file.name in ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json"):
        return json.dumps(defused(parse_json(file, data)), indent=2).encode()
    return data.removeprefix(b"\xef\xbb\xbf")
