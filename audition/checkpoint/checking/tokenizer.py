"""Checks a repo's tokenizer, and makes sure that it loads as its author saved it."""

import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError, listed, summary
from audition.checkpoint.checking.probes import agree, prove_prompts
from audition.checkpoint.reading.config import description_files, media_token_ids
from audition.checkpoint.reading.selection import VOCABULARY_FILES
from audition.checkpoint.reading.snapshot import read_side_file
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import SourceFile
from audition.prompting.vocabulary import PLAIN_TOKENIZER, REPLACED_CLASS, Vocabulary

_FIX = "Save the tokenizer beside the model with `tokenizer.save_pretrained`, and upload it."


@dataclass
class CheckedTokenizer:
    vocabulary: Vocabulary
    changes: dict[str, Any] = field(default_factory=dict)
    """The settings to change in its tokenizer_config.json."""
    notes: list[str] = field(default_factory=list)


def check_tokenizer(
    repo: str, files: Mapping[str, SourceFile], config: Any, access: HubAccess
) -> CheckedTokenizer:
    """Load a repo's tokenizer, repair its settings if need be, and prove that prompts are right."""
    if not any(name in files for name in VOCABULARY_FILES):
        raise RefusedError("tokenizer_missing", f"{repo} has no tokenizer files.", _FIX)
    contents = {name: read_side_file(file, access) for name, file in files.items()}

    def loaded(changes: dict[str, Any]) -> CheckedTokenizer:
        described = description_files(files.values(), lambda file: contents[file.name], changes)
        return CheckedTokenizer(_load(repo, described, config), changes)

    checked = loaded({})
    if "tokenizer.json" in contents:
        checked = _as_saved(repo, checked, contents["tokenizer.json"], loaded)
    elif _needs_legacy_mode(checked.vocabulary, contents.get("tokenizer_config.json", b"")):
        checked = loaded({"legacy": True})
    if not checked.vocabulary.has_words:
        raise RefusedError("tokenizer_invalid", f"The tokenizer of {repo} has no vocabulary.", _FIX)
    prove_prompts(repo, checked.vocabulary)
    rows = getattr(config, "vocab_size", None)
    if rows:
        checked.notes += _check_embedding_rows(repo, checked.vocabulary, rows, config)
    return checked


def _load(repo: str, files: Mapping[str, bytes], config: Any) -> Vocabulary:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        config.to_json_file(Path(folder, "config.json"))
        try:
            return Vocabulary.load(Path(folder))
        except Exception as error:
            message = (
                f"The tokenizer of {repo} does not load: {summary(error).replace(folder, repo)}"
            )
            raise RefusedError("tokenizer_invalid", message, _FIX) from None


def _as_saved(
    repo: str,
    by_class: CheckedTokenizer,
    tokenizer_json: bytes,
    loaded: Callable[[dict[str, Any]], CheckedTokenizer],
) -> CheckedTokenizer:
    """Return the tokenizer as tokenizer.json describes it, where its class would differ.

    transformers 5 rebuilds a tokenizer from its class's name, keeping only the vocabulary. Earlier
    versions ran tokenizer.json as written, so that is what the model was trained on. The rebuilt
    one may lose every space, or only the one after each control token.
    """
    tokenizer = by_class.vocabulary.tokenizer
    if type(tokenizer).__name__ == "TokenizersBackend":
        return by_class
    # The class's own defaults may name tokens that this vocabulary never had.
    saved = tokenizer_json.decode(errors="replace")
    named = tokenizer.special_tokens_map.items()
    known = {key: token for key, token in named if isinstance(token, str) and f'"{token}"' in saved}
    replaced = {"tokenizer_class": PLAIN_TOKENIZER, REPLACED_CLASS: type(tokenizer).__name__}
    try:
        by_file = loaded(known | replaced)
    except RefusedError:  # Only its class can read it.
        return by_class
    if agree(by_file.vocabulary, by_class.vocabulary):
        return by_class
    by_file.notes.append(
        f"The tokenizer class of {repo} splits text differently from its tokenizer.json, so that "
        "file is used as it is."
    )
    return by_file


def _needs_legacy_mode(vocabulary: Vocabulary, tokenizer_config: bytes) -> bool:
    """Tell whether this Llama tokenizer relies on `legacy: true`, the default before version 5."""
    is_llamas = type(vocabulary.tokenizer).__name__ == "LlamaTokenizer"
    return is_llamas and json.loads(tokenizer_config or "{}").get("legacy") is None


def _check_embedding_rows(repo: str, vocabulary: Vocabulary, rows: int, config: Any) -> list[str]:
    """Refuse tokens that have no embedding row, and return a note if many rows have no token."""
    # Gemma 3's text models share a tokenizer with the vision ones, and have no row for its image.
    media_ids = media_token_ids(config.to_dict(), rows).values()
    media = {"<image_soft_token>", *map(vocabulary.tokenizer.convert_ids_to_tokens, media_ids)}
    if beyond := [token for token in vocabulary.tokens_from(rows) if token not in media]:
        raise RefusedError(
            "tokenizer_mismatch",
            f"The tokenizer of {repo} has {len(beyond):,} tokens beyond the model's {rows:,} "
            f"embedding rows: {listed(map(repr, beyond), 4)}.",
            "Call `model.resize_token_embeddings(len(tokenizer))` before training and saving, or "
            "upload the tokenizer that the model was trained with.",
        )
    size = len(vocabulary.tokenizer)
    if size < 0.75 * rows:
        return [
            f"The tokenizer of {repo} has {size:,} tokens for {rows:,} rows. Is it this model's?"
        ]
    return []
