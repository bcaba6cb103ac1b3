"""Where a model is: a Hub repo id, a pasted Hub URL, a folder or a URI in the store."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from audition.inputs.fields import mistake

_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_REPO_ID = re.compile(rf"(?!.*(?:--|\.\.))(?:{_NAME}/)?{_NAME}")
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/", re.IGNORECASE)
_STORED = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](?:/(?!\.\.?(?:/|$))[^/\x00-\x1f]+)+")
_PAGES_WITH_A_REVISION = ("tree", "blob", "resolve", "commit", "commits")


def split_hub_url(text: str) -> tuple[str, str | None] | None:
    """The repo id and the revision in the address of a model's page, or None for other text."""
    if not (match := _HUB_URL.match(text)):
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


def checked_location(text: str) -> str:
    """A repo id, a folder as an absolute path, or an `s3://` URI without a final slash."""
    if _STORED.fullmatch(uri := text.rstrip("/")):
        return uri
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    if "\0" not in text and (is_folder(text) or _REPO_ID.fullmatch(text)):
        return text
    raise mistake(
        f"is neither a Hub repo id nor an existing folder: {text!r:.200}",
        "Write it as `owner/name`, paste the model's Hub address, or give a folder's full path or "
        "its s3:// URI in the store.",
        code="invalid_repo",
    )


def is_folder(location: str) -> bool:
    return location.startswith("/")


def is_stored(location: str) -> bool:
    return location.startswith("s3://")


def is_on_hub(location: str) -> bool:
    return not (is_folder(location) or is_stored(location))


def display_name(location: str) -> str:
    """What a submission's id is made from."""
    name = location if is_on_hub(location) else Path(location).name
    # An id that began with a dash would be taken for a command-line option.
    return re.sub(r"^[^A-Za-z0-9]+", "", name) or "model"
