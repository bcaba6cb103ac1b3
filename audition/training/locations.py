"""Checks where a finetune file says that its data set is, and that its result should go."""

import re
from urllib.parse import unquote, urlsplit

from audition.inputs.fields import mistake

DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".gz")

_HUB_PAGE = re.compile(r"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)datasets/", re.I)
_DATASET_ID = re.compile(r"(?!.*\.\.)\w[\w.-]*/\w[\w.-]*", re.ASCII)
_STORE_URI = re.compile(r"s3://[^/\s]+(/(?!\.\.?(/|$))[^/?#\0]+)+")


def checked_dataset(text: str) -> str:
    """Accept a full path, an S3 URI, or a Hub data set's id or address."""
    if page := _HUB_PAGE.match(text):
        text = urlsplit(text[page.end() :]).path.strip("/")
    if place := _path_or_uri(text):
        return place
    if _DATASET_ID.fullmatch(text) and not text.lower().endswith(DATA_SUFFIXES):
        return text
    raise mistake(
        f"is neither an existing file or folder nor a Hub data set's id: {text!r:.200}",
        "Check the path, or write the data set as `owner/name`.",
        code="dataset_not_found",
    )


def checked_output(text: str) -> str:
    """Accept a full path or an S3 URI."""
    if place := _path_or_uri(text):
        return place
    raise mistake(
        f"is neither a folder's full path nor a URI in the store: {text!r:.200}",
        "Give one of those, or leave it out to keep the result in the store.",
    )


def _path_or_uri(text: str) -> str | None:
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    text = text.rstrip("/")
    is_path = text.startswith("/") and "\0" not in text
    return text if is_path or _STORE_URI.fullmatch(text) else None
