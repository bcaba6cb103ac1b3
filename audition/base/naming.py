"""The ids and names of submissions, services and fine-tunes."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal

MAX_ID_LENGTH = 32

Purpose = Literal["chat", "profiler"]

# KServe makes one DNS label of `<name>-predictor-<namespace>`.
_NAME_AND_NAMESPACE = 63 - len("-predictor-")
_HASH_LENGTH = 8
MAX_NAMESPACE_LENGTH = _NAME_AND_NAMESPACE - len("m-") - _HASH_LENGTH


@dataclass(frozen=True)
class ServiceId:
    """The identity of a service. Each deploy of a submission has an epoch of its own."""

    submission_id: str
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


def service_name(submission_id: str) -> str:
    """Return the id as a DNS label, which has no underscore and starts with a letter."""
    name = submission_id.replace("_", "-")
    return name if name[0].isalpha() else f"m-{name}"


def kubernetes_name(service: ServiceId, namespace: str) -> str:
    """Return the name of a service's InferenceService, which is the same in every epoch.

    It ends in a hash where it is cut, or where it could be another submission's.
    """
    submission_id, purpose = service.submission_id, service.purpose
    plain = service_name(submission_id) + ("" if purpose == "chat" else f"-{purpose}")
    room = _NAME_AND_NAMESPACE - len(namespace)
    like_a_cut_id = len(submission_id) == MAX_ID_LENGTH and re.search(r"-\d+_v", submission_id)
    if len(plain) <= room and submission_id[0].isalpha() and not like_a_cut_id:
        return plain
    digest = hashlib.sha256(f"{submission_id} {purpose}".encode()).hexdigest()[:_HASH_LENGTH]
    return f"{plain[: room - _HASH_LENGTH - 1]}-{digest}"


def finetune_name(base_name: str, flow_run_id: str) -> str:
    stem = slug(base_name)[:24].strip("-") or "model"
    return f"{stem}-{flow_run_id[-8:]}"


def is_finetune_name(name: str) -> bool:
    """Whether `finetune_name` could have made it, so that it is safe as part of a path."""
    return re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}-[0-9a-f]{8}", name) is not None
