"""Starts an evaluation or a profile on request."""

from collections.abc import Sequence
from typing import Any

from audition.base.errors import RefusedError
from audition.embedded.control import Stack
from audition.prefect_api import PrefectApi
from audition.records import FollowUpName, Record
from audition.registry import Registry
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation


def start_evaluation(
    stack: Stack,
    registry: Registry,
    record: Record,
    samples: int | None,
    topics: Sequence[str] | None,
    fresh: bool,
) -> str:
    if samples is not None and samples < 1:
        raise RefusedError("invalid_field", f"`samples` is {samples}.", "Ask for 1 or more.")
    record.serving_endpoint()
    api = stack.start()
    names = [topics] if isinstance(topics, str) else list(topics or ()) or None
    api.settings(Evaluation, EVALUATION_BLOCK).check_names(names)
    return _start(api, registry, record, "evaluate", samples=samples, topics=names, fresh=fresh)


def start_profile(stack: Stack, registry: Registry, record: Record) -> str:
    record.serving_endpoint()
    return _start(stack.start(), registry, record, "profile")


def _start(
    api: PrefectApi, registry: Registry, record: Record, flow: FollowUpName, **parameters: Any
) -> str:
    submission_id = record.submission_id
    run_id = api.start_run(flow, submission_id, {"submission_id": submission_id, **parameters})
    registry.follow_ups.queue(submission_id, flow, run_id)
    return run_id
