"""Works out which service a submission needs, and so with whom it shares one."""

import math
from collections.abc import Mapping
from typing import Any

from audition.base.naming import Purpose, service_name
from audition.records import Placement, Record
from audition.registry import Registry
from audition.registry.sharing import NewService
from audition.serving.spec import EngineSpec, context_bucket
from audition.submission import GenerationParams
from audition.submission.location import display_name


def service_for(
    registry: Registry,
    record: Record,
    purpose: Purpose,
    *,
    options: Mapping[str, Any],
    process: object,
    store: Mapping[str, Any],
    gpus: int,
    namespace: str,
) -> NewService:
    """Describe the service. `options` and `process` are the operator's settings for it."""
    name, label = record.submission_id, str(registry.facts.label())
    params = GenerationParams.model_validate(record.submission.generation_params)
    engine = EngineSpec(
        model_uri=record.artifact_uri,
        reward_uri=record.reward_artifact_uri,
        stored_bytes=record.stored_bytes,
        placement=record.placement and _rounded(record.placement),
        context_tokens=context_bucket(params),
        usual_best_of=params.best_of,
        **options,
    )
    # A profile has a service to itself.
    scope = registry.submissions.sharing_scope(name) if purpose == "chat" else name
    key = engine.key(purpose, scope, label, process, sorted(store.items()))
    return NewService(
        key=key,
        name=service_name(display_name(record.model_repo), key, purpose, namespace),
        purpose=purpose,
        installation=label,
        engine=engine.model_dump(mode="json"),
        store=store,
        gpus=gpus,
    )


def _rounded(placement: Placement) -> Placement:
    """Leave the reward model a little more of the card, so that near budgets need the same."""
    share = math.floor(round(placement.engine_share * 100, 6)) / 100
    return placement.model_copy(update={"engine_share": share})
