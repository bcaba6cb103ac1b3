"""Checks a model's location: a Hub repo id, a pasted Hub URL, a folder or a URI in the store."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from audition.base.naming import is_given_name
from audition.inputs.fields import mistake

HOUSE = "house:"
"""The start of a `reward_repo` that is one of the operator's named reward models."""

_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_REPO_ID = re.compile(rf"(?!.*(?:--|\.\.))(?:{_NAME}/)?{_NAME}")
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/", re.IGNORECASE)
_STORED = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](?:/(?!\.\.?(?:/|$))[^/\x00-\x1f]+)+")
_PAGES_WITH_A_REVISION = ("tree", "blob", "resolve", "commit", "commits")


def split_hub_url(text: str) -> tuple[str, str | None] | None:
    """Return the repo id and revision in the address of a model's page, or None for other text."""
    match = _HUB_URL.match(text)
    if not match:
        return None
    parts = [unquote(part) for part in urlsplit(text[match.end() :]).path.split("/") if part]
    if not parts or parts[0] in ("datasets", "spaces", "collections"):
        return None
    owned = len(parts) > 1 and parts[1] not in _PAGES_WITH_A_REVISION
    repo, page = ("/".join(parts[:2]), parts[2:]) if owned else (parts[0], parts[1:])
    if len(page) < 2 or page[0] not in _PAGES_WITH_A_REVISION:
        return repo, None
    if page[1] == "refs":
        return repo, "/".join(page[1:4])
    # A deeper path is a branch with a slash in its name, or a subfolder, which holds another model
    # than the root does. Kept whole, the first is found and the second is refused.
    return repo, "/".join(page[1:]) if page[0] == "tree" else page[1]


def with_hub_url_split(fields: dict[str, Any], repo: str, revision: str) -> dict[str, Any]:
    """Take a Hub address that was pasted into the field `repo` apart, into it and `revision`."""
    text, given = fields.get(repo), fields.get(revision)
    parts = isinstance(text, str) and split_hub_url(text.strip())
    if not parts:
        return fields
    repo_id, pasted = parts
    if given in (None, "main"):
        given = pasted or "main"
    elif pasted not in (None, "main", given):
        raise mistake(
            f"names two revisions: {pasted!r} in `{repo}` and {given!r}",
            f"Remove `{revision}`, or paste the address without a revision.",
        )
    return {**fields, repo: repo_id, revision: given}


def checked_location(text: str) -> str:
    """Accept a repo id, a folder's absolute path or an `s3://` URI, and return it normalised."""
    uri = text.rstrip("/")
    if _STORED.fullmatch(uri):
        return uri
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    if "\0" not in text and (is_folder(text) or is_repo_id(text)):
        return text
    raise mistake(
        f"is neither a Hub repo id nor an existing folder: {text!r:.200}",
        "Write it as `owner/name`, paste the model's Hub address, or give a folder's full path or "
        "its s3:// URI in the store.",
        code="invalid_repo",
    )


def checked_reward(text: str) -> str:
    """Accept what `checked_location` does, and `house:NAME`."""
    if not is_house(text):
        return checked_location(text)
    if is_given_name(text.removeprefix(HOUSE)):
        return text
    fix = "`audition reward list` shows the names."
    raise mistake(f"is no reward model's name: {text!r:.200}", fix, code="invalid_repo")


def is_house(location: str | None) -> bool:
    return (location or "").startswith(HOUSE)


def is_repo_id(text: str) -> bool:
    return _REPO_ID.fullmatch(text) is not None


def is_folder(location: str) -> bool:
    return location.startswith("/")


def is_stored(location: str) -> bool:
    return location.startswith("s3://")


def is_on_hub(location: str) -> bool:
    return not (is_folder(location) or is_stored(location))


def display_name(location: str) -> str:
    """Return the repo id or folder name that a submission's id is made from."""
    name = location if is_on_hub(location) else Path(location).name
    # An id that began with a dash would be taken for a command-line option.
    return re.sub(r"^[^A-Za-z0-9]+", "", name) or "model"
