"""The verbs that start a deploy."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from audition.base.errors import AuditionError, RefusedError, TransientError, explain
from audition.operations.context import Actor, Context, forbidden
from audition.operations.submitters import (
    AS_PASSWORD,
    HubToken,
    checked_token,
    max_active,
    private_name,
    refuse_anothers_rights,
    refuse_unless_quota_has_room,
    token_block,
)
from audition.records import Record, Status
from audition.submission import Submission, read_source
from audition.submission.sweeps import MAX_COMBINATIONS, combinations, refuse_any

logger = logging.getLogger(__name__)


_FollowUps = Annotated[bool, Field(description="Afterwards, score and profile it.")]
_HubToken = Annotated[
    HubToken,
    Field(
        description="For private repos. It is saved as your Secret block, and never shown.",
        json_schema_extra=AS_PASSWORD,
    ),
]
_Changes = Annotated[
    dict[Annotated[str, Field(max_length=200)], Any] | None,
    Field(description='By field, as in {"best_of": 4, "formatter": "chatml"}.'),
]
_Vary = Annotated[
    dict[Annotated[str, Field(max_length=200)], list[Any]],
    Field(
        description='Values by field, as in {"temperature": [0.7, 1.0], "best_of": [1, 4]}, '
        f"for up to {MAX_COMBINATIONS} combinations."
    ),
]


def submit(
    context: Context,
    submission: Submission,
    follow_ups: _FollowUps = True,
    hub_token: _HubToken = None,
    idempotency_key: str | None = None,
) -> Record:
    """Register a model, and start its deploy. The record is `pending` until that ends."""
    key, remote = _stored_key(context.actor, idempotency_key), context.actor.is_remote
    return _deploy(context, submission, follow_ups, hub_token, key, remote=remote)


def sweep(
    context: Context,
    submission: Submission,
    vary: _Vary,
    follow_ups: _FollowUps = True,
    hub_token: _HubToken = None,
    idempotency_key: str | None = None,
) -> list[Record]:
    """Submit each combination of the values. If one is refused, none is submitted."""
    actor = context.actor
    wanted = combinations(submission, vary, hub_only=actor.is_remote)
    for each in wanted.values():
        refuse_anothers_rights(actor, each)
    key = idempotency_key and _sweep_key(actor, idempotency_key, wanted.values())
    if not _has_begun(context, key):
        try:
            _refuse_unless_all_can_start(context, wanted, hub_token)
        except RefusedError:
            if not _has_begun(context, key):  # The same request may have just filled the quota.
                raise
    return [
        _deploy(context, each, follow_ups, hub_token, key and f"{key}{n}", remote=actor.is_remote)
        for n, each in enumerate(wanted.values())
    ]


def resubmit(
    context: Context,
    submission_id: str,
    changes: _Changes = None,
    follow_ups: _FollowUps = True,
    hub_token: _HubToken = None,
    idempotency_key: str | None = None,
) -> Record:
    """Deploy the same settings as the next version, with the revision pinned afresh."""
    submissions = context.registry.submissions
    kept: dict[str, Any] = {"developer_uid": context.record(submission_id).developer_uid}
    if hub_token is not None:
        kept["hub_token_block"] = None
    # Repos that a developer chose gain no rights when the operator resubmits them.
    remote = context.actor.is_remote or submissions.is_remote(submission_id)
    earlier = submissions.submitted(submission_id)
    parsed = read_source(earlier, kept | (changes or {}), hub_only=remote)
    if not context.actor.is_remote:
        for note in parsed.notes:
            logger.warning(note)
    key = _stored_key(context.actor, idempotency_key)
    return _deploy(context, parsed.submission, follow_ups, hub_token, key, remote=remote)


def redeploy(
    context: Context,
    submission_id: str,
    follow_ups: Annotated[
        bool | None,
        Field(description="Score and profile it, if that is still to do. Left out: as before."),
    ] = None,
) -> Record:
    """Start the service again, on the same commit."""
    context.record(submission_id)
    actor, submissions = context.actor, context.registry.submissions
    if not (actor.is_admin or submissions.is_remote(submission_id)):
        raise forbidden(
            f"The operator submitted {submission_id}, with the operator's own access.",
            "Resubmit it, which reads its repos with yours, or ask the operator to redeploy it.",
        )
    api, most, by_owner = context.stack.start(), max_active(context), not actor.is_admin
    submissions.refuse_unless_reopenable(submission_id, max_active=most, by_owner=by_owner)
    # The run is started first, so that a model whose run cannot start stays as it was.
    parameters = {"submission_id": submission_id, "reopened_by_caller": True}
    run_id = api.start_run("redeploy", submission_id, parameters)
    try:
        submissions.reopen(
            submission_id,
            actor=actor.name,
            run_id=run_id,
            max_active=most,
            by_owner=by_owner,
            follow_ups=follow_ups,
        )
    except AuditionError:
        with suppress(TransientError):  # The run would find nothing to do, and end.
            api.cancel_run(run_id)
        raise
    return context.registry.records.get(submission_id)


def _deploy(
    context: Context,
    submission: Submission,
    follow_ups: bool,
    hub_token: str | None,
    idempotency_key: str | None,
    *,
    remote: bool,
) -> Record:
    actor, registry = context.actor, context.registry
    refuse_anothers_rights(actor, submission)
    if hub_token is not None:
        hub_token = checked_token(hub_token)
        submission = submission.model_copy(update={"hub_token_block": token_block(actor)})
    api = context.stack.start()
    ticket = registry.submissions.register(
        submission,
        actor=actor.name,
        idempotency_key=idempotency_key,
        remote=remote,
        max_active=max_active(context),
        follow_ups=follow_ups,
    )
    submission_id = ticket.submission_id
    if idempotency_key and registry.submissions.submitted(submission_id) != submission:
        raise _conflict(submission_id)
    record = registry.records.get(submission_id)
    if (record.status, record.epoch, record.flow_run_id) != (Status.PENDING, 1, None):
        return record  # A repeat of a request that got as far as its run.
    try:
        if hub_token:
            api.save_secret(token_block(actor), hub_token)
        parameters = {"submission_id": submission_id, "follow_ups": follow_ups}
        key = f"{submission_id} {record.timestamp.isoformat()}"
        run_id = api.start_run("deploy", submission_id, parameters, key=key)
    except BaseException as error:
        registry.submissions.fail(ticket, explain(error).failure, actor=actor.name)
        raise
    registry.submissions.assign(submission_id, run_id)
    return registry.records.get(submission_id)


def _refuse_unless_all_can_start(
    context: Context, wanted: Mapping[str, Submission], hub_token: str | None
) -> None:
    if context.actor.is_remote:  # A gateway reads no repos. Each deploy's own preflight does.
        refuse_unless_quota_has_room(context, len(wanted))
        return
    from audition.operations.checking import check_all

    logger.info("Combinations to check: %d", len(wanted))
    reports = zip(wanted, check_all(context, list(wanted.values()), hub_token), strict=True)
    refuse_any((words, problem) for words, report in reports for problem in report.problems)


def _stored_key(actor: Actor, idempotency_key: str | None) -> str | None:
    return idempotency_key and f"caller:{private_name(actor, idempotency_key)}"


def _sweep_key(actor: Actor, idempotency_key: str, wanted: Iterable[Submission]) -> str:
    """How the stored keys of a sweep's submissions start: `sweep:KEY/CONTENT/`."""
    content = hashlib.sha256("".join(each.model_dump_json() for each in wanted).encode())
    return f"sweep:{private_name(actor, idempotency_key)}/{content.hexdigest()[:16]}/"


def _has_begun(context: Context, sweep_key: str | None) -> bool:
    """Whether this sweep has been sent before. Refuses a key that another sweep has."""
    if not (sweep_key and context.has_registry()):
        return False
    earlier = context.registry.submissions.first_with_key(sweep_key.partition("/")[0])
    if earlier and not earlier[1].startswith(sweep_key):
        raise _conflict(f"the sweep of {earlier[0]}")
    return earlier is not None


def _conflict(holder: str) -> RefusedError:
    return RefusedError(
        "idempotency_conflict",
        f"That idempotency key belongs to {holder}, which has other fields.",
        "Use a new key for each new submission.",
    )
