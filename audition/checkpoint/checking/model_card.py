"""Points from a refused quantized repo to the base model that its card names."""

import re
from collections.abc import Sequence
from dataclasses import replace

import yaml

from audition.base.errors import AuditionError, Problem, listed
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import SourceFile

MAX_FRONT_MATTER_BYTES = 100_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
# Nothing else from a card gets into a message.
_REPO_ID = re.compile(r"([\w.-]{1,96}/)?[\w.-]{1,96}", re.ASCII)


def with_base_named(
    problems: Sequence[Problem], card: SourceFile | None, access: HubAccess
) -> list[Problem]:
    """Add the base model that the card names to each refusal of a quantized format."""
    refusals = [problem for problem in problems if problem.code == "unsupported_quantization"]
    bases = _base_models(card, access) if refusals and card else []
    if not bases:
        return list(problems)
    hint = f"Its model card gives the base as {listed(bases, 3)}."
    return [replace(p, message=f"{p.message} {hint}") if p in refusals else p for p in problems]


def _base_models(card: SourceFile, access: HubAccess) -> list[str]:
    try:
        start = open_source(card.location, access).read(card, 0, MAX_FRONT_MATTER_BYTES)
        block = _FRONT_MATTER.match(start.decode("utf-8-sig", errors="replace"))
        # This loader builds only strings, lists and dictionaries, and expands no merge keys.
        metadata = yaml.load(block[1], yaml.BaseLoader) if block else None
    except (AuditionError, OSError, yaml.YAMLError, RecursionError):
        return []
    named = metadata.get("base_model") if isinstance(metadata, dict) else None
    names = [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, str)]
    return [n for n in names if _REPO_ID.fullmatch(n) and n not in (card.location, "null")]
