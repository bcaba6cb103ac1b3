"""The verbs that start a deploy."""

import hashlib
import logging
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from audition.base.errors import AuditionError, RefusedError, TransientError, explain
from audition.base.limits import LIMITS_BLOCK, Limits
from audition.inputs.fields import mistake
from audition.operations.context import Actor, Context, forbidden
from audition.records import Record, Status
from audition.registry.ownership import refuse_over_quota
from audition.submission import Submission, read_source
from audition.submission.sweeps import MAX_COMBINATIONS, combinations, refuse_any

logger = logging.getLogger(__name__)


def _is_text(token: Any) -> Any:
    if not isinstance(token, str):  # The usual complaint would quote it.
        raise mistake("is not text", "Send the token as a JSON string.")
    return token


_FollowUps = Annotated[bool, Field(description="Afterwards, score and profile it.")]
_HubToken = Annotated[
    str | None,
    BeforeValidator(_is_text),
    Field(
        description="For private repos. It is saved as your Secret block, and never shown.",
        json_schema_extra={"format": "password", "writeOnly": True},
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
    remote = context.actor.is_remote
    return _deploy(context, submission, follow_ups, hub_token, idempotency_key, remote=remote)


def sweep(
    context: Context,
    submission: Submission,
    vary: _Vary,
    follow_ups: _FollowUps = True,
    hub_token: _HubToken = None,
) -> list[Record]:
    """Submit each combination of the values. If one is refused, none is submitted."""
    actor = context.actor
    wanted = combinations(submission, vary, hub_only=actor.is_remote)
    for each in wanted.values():
        _refuse_anothers_rights(actor, each)
    if actor.is_remote:  # A gateway reads no repos. Each deploy's own preflight does.
        with context.registry.database.reading() as connection:
            refuse_over_quota(connection, actor.name, _max_active(context), len(wanted))
    else:
        from audition.operations.checking import check_all

        logger.info("Combinations to check: %d", len(wanted))
        token = None if hub_token is None else _checked_token(hub_token)
        reports = zip(wanted, check_all(context, list(wanted.values()), token), strict=True)
        refuse_any((words, problem) for words, report in reports for problem in report.problems)
    return [submit(context, each, follow_ups, hub_token) for each in wanted.values()]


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
    return _deploy(
        context, parsed.submission, follow_ups, hub_token, idempotency_key, remote=remote
    )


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
    api, most, by_owner = context.stack.start(), _max_active(context), not actor.is_admin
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
    _refuse_anothers_rights(actor, submission)
    if hub_token is not None:
        hub_token = _checked_token(hub_token)
        submission = submission.model_copy(update={"hub_token_block": _token_block(actor)})
    api = context.stack.start()
    ticket = registry.submissions.register(
        submission,
        actor=actor.name,
        idempotency_key=idempotency_key and f"caller:{_private_name(actor, idempotency_key)}",
        remote=remote,
        max_active=_max_active(context),
        follow_ups=follow_ups,
    )
    submission_id = ticket.submission_id
    if idempotency_key and registry.submissions.submitted(submission_id) != submission:
        raise RefusedError(
            "idempotency_conflict",
            f"That idempotency key belongs to {submission_id}, which has other fields.",
            "Use a new key for each new submission.",
        )
    record = registry.records.get(submission_id)
    if (record.status, record.epoch, record.flow_run_id) != (Status.PENDING, 1, None):
        return record  # A repeat of a request that got as far as its run.
    try:
        if hub_token:
            api.save_secret(_token_block(actor), hub_token)
        parameters = {"submission_id": submission_id, "follow_ups": follow_ups}
        key = f"{submission_id} {record.timestamp.isoformat()}"
        run_id = api.start_run("deploy", submission_id, parameters, key=key)
    except BaseException as error:
        registry.submissions.fail(ticket, explain(error).failure, actor=actor.name)
        raise
    registry.submissions.assign(submission_id, run_id)
    return registry.records.get(submission_id)


def _refuse_anothers_rights(actor: Actor, submission: Submission) -> None:
    if not actor.is_admin and submission.developer_uid not in (None, actor.name):
        raise forbidden(
            f"This key submits as {actor.name}, and `developer_uid` names another.",
            "Leave `developer_uid` out.",
        )
    if actor.is_remote and submission.hub_token_block not in (None, _token_block(actor)):
        raise forbidden(
            "`hub_token_block` names a Secret block that is not yours.",
            "Clear it, and for a private repo send `hub_token` (--hub-token-from).",
        )


def _max_active(context: Context) -> int | None:
    """How many models the actor may have running. It guards the GPUs, so it is read afresh."""
    if context.actor.is_admin:
        return None
    return context.stack.start().settings(Limits, LIMITS_BLOCK).max_active_models


def _token_block(actor: Actor) -> str:
    """The name of the Secret block that holds the actor's Hub token."""
    return f"hub-token-{_private_name(actor, 'token')[:24]}"


def _private_name(actor: Actor, text: str) -> str:
    """A name that no other actor's can equal, not even that of the operator's namesake."""
    return hashlib.sha256(ascii((actor.is_remote, actor.name, text)).encode()).hexdigest()


def _checked_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{1,4096}", token.strip()):
        raise RefusedError(
            "hub_token_invalid",
            "The Hub token is empty, or has spaces or characters that no token has.",
            "Copy a read token from the Hub's settings.",
        )
    return token.strip()
