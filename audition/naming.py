"""Submission ids, and the service names that derive from them."""

import hashlib
import re

MAX_ID_LENGTH = 32


def slug(repo_name: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", repo_name.lower())


def submission_id(repo_name: str, version: int) -> str:
    """`<slug>_vN`, or `<cut slug>_<hash>_vN` where that would pass 32 characters."""
    stem, suffix = slug(repo_name), f"_v{version}"
    if len(stem) + len(suffix) > MAX_ID_LENGTH:
        digest = int(hashlib.sha256(repo_name.encode()).hexdigest(), 16) % 100_000
        suffix = f"_{digest}{suffix}"
    return stem[: MAX_ID_LENGTH - len(suffix)] + suffix


def service_name(submission_id: str) -> str:
    """The id as a DNS label, which has no underscore and starts with a letter."""
    name = submission_id.replace("_", "-")
    return name if name[0].isalpha() else f"m-{name}"
