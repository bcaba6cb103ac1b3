"""All that a service is told. It never talks to the registry or to Prefect."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict

from audition.base.naming import Purpose
from audition.records import Placement
from audition.storage.address import StoreAddress
from audition.submission import FormatterChoice, GenerationParams

SUBMISSION_HEADER = "Audition-Submission"
PRIORITY_HEADER, BACKGROUND = "Audition-Priority", "background"
CALLER_HEADER = "Audition-Caller"
METRICS_TOKEN_VARIABLE = "AUDITION_METRICS_TOKEN"
SPEC_VARIABLE = "AUDITION_SERVICE_SPEC"
MAX_REQUEST_BYTES = 1 << 20
PREFIX_CACHE_MB = 256
OPERATORS_FIELDS = ("max_batch_candidates", "max_queued_requests", "exact", "prefix_cache_mb")

EngineName = Literal["torch", "vllm"]


class ServiceSpec(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    submission_id: str
    epoch: int
    purpose: Purpose = "chat"
    installation: str | None = None
    secret_digest: str
    """Of the secret in its endpoint. A spec is shown in Prefect, so it never holds the secret."""
    model_uri: str
    reward_uri: str | None
    store: StoreAddress = StoreAddress()
    stored_bytes: int = 0
    engine: EngineName = "torch"
    placement: Placement | None = None
    formatter: FormatterChoice
    reward_formatter: FormatterChoice
    generation_params: GenerationParams
    max_batch_candidates: int = 64
    max_queued_requests: int = 16
    exact: bool = False
    prefix_cache_mb: int = PREFIX_CACHE_MB

    @property
    def prefix_cache_bytes(self) -> int:
        return self.prefix_cache_mb * 10**6

    @property
    def max_running_requests(self) -> int:
        return max(1, self.max_batch_candidates // self.generation_params.best_of)


def secret_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
