"""The routes that start a deploy."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header
from pydantic import Field, SecretStr, field_validator

from audition.base.limits import LIMITS_BLOCK, Limits
from audition.inputs.fields import Typed, mistake, validated
from audition.operations.submitting import Submitter
from audition.records import Record
from audition.submission import Submission, read_source
from audition.web.access import Caller, Developer, Owned, forbidden
from audition.web.bodies import Fields, takes
from audition.web.gateway import Gateway, TheGateway
from audition.web.models import shown, submitter_for

router = APIRouter(prefix="/models", tags=["models"])

_IdempotencyKey = Annotated[
    str | None,
    Header(max_length=200, description="Sent again, the same key gets the same submission."),
]


class Options(Typed):
    follow_ups: bool = Field(True, description="Afterwards, score and profile it.")
    hub_token: SecretStr | None = Field(
        None, description="For private repos. It is saved as your Secret block, and never shown."
    )

    @field_validator("hub_token", mode="before")
    @classmethod
    def _is_text(cls, token: Any) -> Any:
        if not isinstance(token, str):  # The usual complaint would quote it.
            raise mistake("is not text", "Send the token as a JSON string.")
        return token


class NewSubmission(Options, Submission):
    """A submission's fields. Its repos must be on the Hub."""


class Resubmission(Options):
    changes: dict[Annotated[str, Field(max_length=200)], Any] = Field(
        default_factory=dict, description='By field, as in {"best_of": 4, "formatter": "chatml"}.'
    )


def _submitter(gateway: TheGateway, caller: Developer) -> Submitter:
    # Read afresh, and never the defaults for want of an answer: this limit guards the GPUs.
    most = None if caller.is_admin else gateway.api.settings(Limits, LIMITS_BLOCK).max_active_models
    return submitter_for(gateway, caller, most)


_Submitter = Annotated[Submitter, Depends(_submitter)]


@router.post("/submit", status_code=202, openapi_extra=takes(NewSubmission))
def submit(
    gateway: TheGateway,
    caller: Developer,
    submitter: _Submitter,
    fields: Fields,
    idempotency_key: _IdempotencyKey = None,
) -> Record:
    """Register a model, and start its deploy. The record is `pending` until that ends."""
    options = validated(Options, {name: fields.pop(name, None) for name in Options.model_fields})
    submission = read_source(fields, hub_only=True).submission
    return _submit(gateway, caller, submitter, submission, options, idempotency_key)


@router.post("/{submission_id}/resubmit", status_code=202, openapi_extra=takes(Resubmission))
def resubmit(
    gateway: TheGateway,
    caller: Developer,
    record: Owned,
    submitter: _Submitter,
    fields: Fields,
    idempotency_key: _IdempotencyKey = None,
) -> Record:
    """Deploy the same settings as the next version, with the revision pinned afresh."""
    body = validated(Resubmission, fields)
    earlier = gateway.registry.submissions.submitted(record.submission_id)
    changes: dict[str, Any] = {"developer_uid": record.developer_uid}
    if body.hub_token is not None:
        changes["hub_token_block"] = None
    submission = read_source(earlier, changes | body.changes, hub_only=True).submission
    return _submit(gateway, caller, submitter, submission, body, idempotency_key)


@router.post("/{submission_id}/redeploy", status_code=202)
def redeploy(
    gateway: TheGateway, caller: Developer, record: Owned, submitter: _Submitter
) -> Record:
    """Start the service again, on the same commit."""
    if not (caller.is_admin or gateway.registry.submissions.is_remote(record.submission_id)):
        raise forbidden(
            f"The operator submitted {record.submission_id}, with the operator's own access.",
            "Resubmit it, which reads its repos with yours, or ask the operator to redeploy it.",
        )
    return shown(gateway, caller, submitter.redeploy(record.submission_id))


def _submit(
    gateway: Gateway,
    caller: Caller,
    submitter: Submitter,
    submission: Submission,
    options: Options,
    idempotency_key: str | None,
) -> Record:
    if not caller.is_admin and submission.developer_uid not in (None, caller.key.name):
        raise forbidden(
            f"This key submits as {caller.key.name}, and `developer_uid` names another.",
            "Leave `developer_uid` out.",
        )
    if submission.hub_token_block not in (None, submitter.token_block):
        raise forbidden(
            "`hub_token_block` names a Secret block that is not yours.",
            "Clear it, and for a private repo send `hub_token` (--hub-token-from).",
        )
    record = submitter.submit(
        submission,
        follow_ups=options.follow_ups,
        hub_token=None if options.hub_token is None else options.hub_token.get_secret_value(),
        idempotency_key=idempotency_key,
    )
    return shown(gateway, caller, record)
