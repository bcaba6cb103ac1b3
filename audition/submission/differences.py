"""The settings in which a submission differs from the defaults, which tell variants apart."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from audition.submission.formatter import Formatter, formatter_name
from audition.submission.generation import GenerationSettings
from audition.submission.schema import Submission

# These say what it is and whose, and not how it is served.
_NOT_SETTINGS = ("model_repo", "model_name", "developer_uid", "hub_token_block")
_DEFAULTS = {
    name: field.get_default(call_default_factory=True)
    for name, field in (Submission.model_fields | GenerationSettings.model_fields).items()
    if name not in (*_NOT_SETTINGS, "generation_params")
}
_LONGEST_VALUE = 60


def changed_settings(submitted: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings that are not the defaults from a stored submission, by `--set`'s names."""
    given = {**submitted, **submitted["generation_params"]}
    changed = {n: given[n] for n, default in _DEFAULTS.items() if given.get(n, default) != default}
    for name in changed.keys() & {"formatter", "reward_formatter"}:
        changed[name] = _formatter_label(changed[name])
    return changed


def settings_in_words(settings: Mapping[str, Any]) -> str:
    """Write settings on one line, as in `temperature=0.7 best_of=4`."""
    return " ".join(f"{name}={_short(value)}" for name, value in settings.items())


def _formatter_label(stored: str | dict[str, Any]) -> str:
    if isinstance(stored, str):
        return stored
    name = formatter_name(Formatter.model_validate(stored))
    return f"custom-{_digest(stored)}" if name == "custom templates" else name


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # The hash keeps two long values apart that begin alike.
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 7]}…{_digest(value)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:6]
