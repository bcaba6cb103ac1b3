"""The base of each group of the client's verbs."""

from collections.abc import Mapping
from typing import Any

from audition.operations.backend import Backend

Subject = str | Mapping[str, Any]
"""A submission's id, or its record."""


class Verbs:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._call = backend.call


def id_of(subject: Subject) -> str:
    return str(subject.get("submission_id") if isinstance(subject, Mapping) else subject).strip()
