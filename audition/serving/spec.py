"""All that a service is told. It never talks to the registry or to Prefect.

It is started with a `ServiceSpec`, and reads the `Variants` that it serves from the store.
"""

import hashlib
import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from audition.base.naming import ServiceId
from audition.records import Placement
from audition.storage.address import StoreAddress
from audition.storage.node_cache import CacheSpec
from audition.submission import FormatterChoice, GenerationParams

SUBMISSION_HEADER = "Audition-Submission"
PRIORITY_HEADER, BACKGROUND, BATTLE = "Audition-Priority", "background", "battle"
CALLER_HEADER = "Audition-Caller"
STREAM_TYPE = "application/x-ndjson"
SPEC_VARIABLE = "AUDITION_SERVICE_SPEC"
MAX_REQUEST_BYTES = 1 << 20
PREFIX_CACHE_MB = 256
DEFAULT_BATCH_CANDIDATES = 64
CONTEXT_BUCKET = 2048
VARIANTS_FILE = "variants.json"

EngineName = Literal["torch", "vllm"]


class EngineOptions(BaseModel):
    """The operator's settings for every service."""

    max_batch_candidates: int | None = Field(
        default=None,
        ge=1,
        description="Candidates generated at once, over all requests. Left out: 64.",
    )
    max_queued_requests: int = Field(
        default=16,
        ge=0,
        description="Requests of one submission that may wait. Any more are answered with 429.",
    )
    exact: bool = Field(
        default=False, description="Work in float32 on a CPU, never in 16 bits. Slower."
    )
    prefix_cache_mb: int = Field(
        default=PREFIX_CACHE_MB,
        ge=0,
        description="Memory for recent prompts, for the model and again for its reward model.",
    )


class EngineSpec(EngineOptions):
    """The part of a submission that takes a model load. Equal ones can share a service."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    model_uri: str
    reward_uri: str | None
    store: StoreAddress = StoreAddress()
    stored_bytes: int = 0
    engine: EngineName = "torch"
    placement: Placement | None = None
    context_tokens: int = CONTEXT_BUCKET
    """Room for any variant's prompt, thought and reply."""
    usual_best_of: int = 1
    """That of the submission that first needed the service."""

    def key(self, *more: object) -> str:
        """Hash all that makes two services differ, with `more` that the spec does not hold."""
        # These are estimates from one variant's settings, and change no reply.
        estimates: dict[str, Any] = {
            "placement": {"bytes_per_gpu", "cached_candidates"},
            "usual_best_of": True,
        }
        return hashlib.sha256(
            ascii((self.model_dump_json(exclude=estimates), more)).encode()
        ).hexdigest()

    @property
    def prefix_cache_bytes(self) -> int:
        return self.prefix_cache_mb * 10**6

    @property
    def batch_candidates(self) -> int:
        """The most candidates at once: the operator's number, or else what vLLM's cache holds."""
        cached = self.placement.cached_candidates if self.placement and self.engine == "vllm" else 0
        # vLLM queues what does not fit, and most prompts are shorter than their budget.
        return self.max_batch_candidates or max(DEFAULT_BATCH_CANDIDATES, cached)

    @property
    def usual_requests(self) -> int:
        """How many requests fill a batch. Autoscalers aim by it."""
        return max(1, self.batch_candidates // self.usual_best_of)


class ServiceSpec(EngineSpec):
    id: ServiceId
    installation: str
    """The label by which `reconcile` tells this installation's services from another's."""
    variants_uri: str
    """The folder in the store that holds its `Variants`."""
    node_cache: CacheSpec | None = None
    """Where its node keeps artifacts. The runtime fills it in."""


class Variant(BaseModel):
    """The part of a submission that costs a service nothing."""

    model_config = ConfigDict(frozen=True)

    submission_id: str
    epoch: int
    secret_digest: str
    """The hash of the secret in its endpoint. Other services can read the store."""
    formatter: FormatterChoice
    reward_formatter: FormatterChoice
    generation_params: GenerationParams


class Variants(BaseModel):
    """All that one service serves. Of two lists, that with the higher `edition` is the later."""

    edition: int
    variants: list[Variant]


def context_bucket(params: GenerationParams) -> int:
    """Round the token budgets up, so that a slightly longer reply needs no other service."""
    return math.ceil(params.total_tokens / CONTEXT_BUCKET) * CONTEXT_BUCKET
