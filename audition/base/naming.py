"""The ids and names of submissions, services, fine-tunes, channels and reward models."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal

from audition.base.errors import RefusedError

MAX_ID_LENGTH = 32
MAX_NAME_LENGTH = 64
# It leaves room for the name that `improve` gives to the channel's reward model.
MAX_CHANNEL_LENGTH = 48
# With 32 hex digits, the Secret block that holds a Hub token for one run of `check`.
CHECK_TOKEN_PREFIX = "check-token-"

Purpose = Literal["chat", "profiler"]

# KServe makes one DNS label of `<name>-predictor-<namespace>`.
_NAME_AND_NAMESPACE = 63 - len("-predictor-")
_STEM_LENGTH, _HASH_LENGTH = 24, 8
MAX_NAMESPACE_LENGTH = _NAME_AND_NAMESPACE - len("m-") - _HASH_LENGTH


@dataclass(frozen=True)
class ServiceId:
    """The identity of a service. Each start of it has an epoch of its own."""

    name: str
    epoch: int
    purpose: Purpose = "chat"


def slug(repo_name: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", repo_name.lower())


def submission_id(repo_name: str, version: int) -> str:
    """Return `<slug>_vN`, or `<cut slug>_<hash>_vN` where that would pass 32 characters."""
    stem, suffix = slug(repo_name), f"_v{version}"
    if len(stem) + len(suffix) > MAX_ID_LENGTH:
        digest = int(hashlib.sha256(repo_name.encode()).hexdigest(), 16) % 100_000
        suffix = f"_{digest}{suffix}"
    return stem[: MAX_ID_LENGTH - len(suffix)] + suffix


def dns_label(submission_id: str) -> str:
    """Return the id as a DNS label, which has no underscore and starts with a letter."""
    name = submission_id.replace("_", "-")
    return name if name[0].isalpha() else f"m-{name}"


def service_name(repo_name: str, key: str, purpose: Purpose, namespace: str = "") -> str:
    """Return a service's name: the repo's, cut to fit, and the start of the service's key."""
    stem = slug(repo_name)[:_STEM_LENGTH].strip("-") or "model"
    plain = dns_label(stem if purpose == "chat" else f"{stem}-{purpose}")
    room = _NAME_AND_NAMESPACE - len(namespace) - _HASH_LENGTH - 1
    return f"{plain[:room].rstrip('-')}-{key[:_HASH_LENGTH]}"


def finetune_name(base_name: str, flow_run_id: str) -> str:
    stem = slug(base_name)[:_STEM_LENGTH].strip("-") or "model"
    return f"{stem}-{flow_run_id[-8:]}"


def is_finetune_name(name: str) -> bool:
    """Whether `finetune_name` could have made it, so that it is safe as part of a path."""
    return re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}-[0-9a-f]{8}", name) is not None


def is_given_name(name: str) -> bool:
    """Whether the operator could have given this name. No submission's id can be one."""
    is_plain = re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name) and len(name) <= MAX_NAME_LENGTH
    return bool(is_plain) and not is_submission_id(name)


def is_submission_id(name: str) -> bool:
    """Whether it ends in a version, as an id does."""
    return re.search(r"_v\d+$", name) is not None


def checked_name(name: str, of: str, longest: int = MAX_NAME_LENGTH) -> str:
    if is_given_name(name) and len(name) <= longest:
        return name
    raise RefusedError(
        "invalid_field",
        f"{name!r:.100} cannot be the name of {of}.",
        f"Use up to {longest} lower-case letters, digits, dots, dashes and underscores. Start with "
        "a letter or a digit, and do not end in _v and a number, as a submission's id does.",
    )
