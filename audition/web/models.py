"""The routes that read, measure, chat with and stop a submission."""

from typing import Annotated, TypeVar
from uuid import UUID

from fastapi import APIRouter, Request
from pydantic import Field

from audition.inputs.fields import Text, Typed, validated
from audition.operations.follow_ups import start_evaluation, start_profile
from audition.operations.submitting import Submitter, checked_status
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Cancellable, Data, FollowUpName, JudgedReply, LogEntry, Record
from audition.web.access import Caller, Developer, Owned, forbidden
from audition.web.bodies import Fields, takes
from audition.web.disclosure import for_developer, judged_for_developer
from audition.web.gateway import Gateway, TheGateway
from audition.web.services import while_connected

T = TypeVar("T", bound=Data)

router = APIRouter(prefix="/models", tags=["models"])


class Stop(Typed):
    reason: Annotated[Text, Field(max_length=500)] | None = Field(
        None, description="Why, for the status history."
    )


class Cancel(Typed):
    flow: Cancellable = "deploy"


class Evaluate(Typed):
    topics: list[Text] | None = Field(None, max_length=64, description="Left out: all.")
    samples: int | None = Field(None, lt=2**31, description="Replies for each score. Admins only.")
    fresh: bool = Field(False, description="Drop the saved replies first. Admins only.")


class Started(Data):
    submission_id: str
    flow_run_id: str | None
    """None if there was nothing left to do."""


class Run(Data):
    type: str
    """Prefect's state. The final ones are COMPLETED, FAILED, CRASHED and CANCELLED."""
    message: str


def shown(gateway: Gateway, caller: Caller, data: T) -> T:
    return data if caller.is_admin else for_developer(data, gateway.home)


def submitter_for(gateway: Gateway, caller: Caller, max_active: int | None = None) -> Submitter:
    return Submitter(
        gateway.stack,
        gateway.registry,
        caller.key.name,
        remote=True,
        is_admin=caller.is_admin,
        max_active=max_active,
    )


@router.get("/")
def list_models(
    gateway: TheGateway,
    caller: Developer,
    status: str | None = None,
    developer: str | None = None,
    error: str | None = None,
) -> list[Record]:
    """Your submissions, oldest first. An admin gets everyone's."""
    wanted = checked_status(status)
    if caller.developer and developer not in (None, "", caller.developer):
        return []
    found = gateway.registry.records.find(
        status=wanted, developer=caller.developer or developer, error=error
    )
    return [shown(gateway, caller, record) for record in found]


@router.get("/{submission_id}")
def show(gateway: TheGateway, caller: Developer, record: Owned) -> Record:
    return shown(gateway, caller, record)


@router.get("/{submission_id}/logs")
def logs(gateway: TheGateway, caller: Developer, record: Owned) -> list[LogEntry]:
    entries = gateway.registry.journal.entries(record.submission_id)
    return [shown(gateway, caller, entry) for entry in entries]


@router.get("/{submission_id}/replies")
def replies(
    gateway: TheGateway, caller: Developer, record: Owned, topic: str | None = None
) -> list[JudgedReply]:
    """The replies behind its scores, lowest first."""
    judged = gateway.registry.replies.judged(record.submission_id, topic)
    return judged if caller.is_admin else list(map(judged_for_developer, judged))


@router.get("/{submission_id}/runs/{run_id}")
def run(gateway: TheGateway, caller: Developer, record: Owned, run_id: UUID) -> Run:
    """The state of one of its flow runs. Any other reads as deleted."""
    state = gateway.api.run_state(str(run_id))
    known = {record.flow_run_id, *(each.flow_run_id for each in record.follow_ups.values())}
    if state.run_name != record.submission_id and str(run_id) not in known:
        return Run(type="CRASHED", message="The flow run was deleted.")
    return shown(gateway, caller, Run(type=state.type, message=state.message))


@router.post("/{submission_id}/chat", openapi_extra=takes(ChatRequest))
async def chat(
    request: Request, gateway: TheGateway, caller: Developer, record: Owned, fields: Fields
) -> Reply:
    """A reply, with the candidates that it was ranked above."""
    replying = gateway.chat(record, ChatRequest.checked(fields), caller.cache_salt())
    return await while_connected(request, replying)


@router.post("/{submission_id}/deactivate", status_code=202, openapi_extra=takes(Stop))
def deactivate(gateway: TheGateway, caller: Developer, record: Owned, fields: Fields) -> Started:
    """Stop the service, and keep the artifacts."""
    reason = validated(Stop, fields).reason or "deactivated"
    return _stop(gateway, caller, "deactivate", record, reason)


@router.post("/{submission_id}/teardown", status_code=202, openapi_extra=takes(Stop))
def teardown(gateway: TheGateway, caller: Developer, record: Owned, fields: Fields) -> Started:
    """Remove the service, and the artifacts that nobody else uses. It is final."""
    return _stop(gateway, caller, "teardown", record, validated(Stop, fields).reason or "teardown")


@router.post("/{submission_id}/cancel", status_code=202, openapi_extra=takes(Cancel))
def cancel(gateway: TheGateway, caller: Developer, record: Owned, fields: Fields) -> Started:
    """Stop its deploy, or one of its follow-ups."""
    run_id = submitter_for(gateway, caller).cancel(record, validated(Cancel, fields).flow)
    return Started(submission_id=record.submission_id, flow_run_id=run_id)


@router.post("/{submission_id}/evaluate", status_code=202, openapi_extra=takes(Evaluate))
def evaluate(gateway: TheGateway, caller: Developer, record: Owned, fields: Fields) -> Record:
    """Score it, carrying on from the saved replies. `follow_ups.evaluate` follows the run."""
    body = validated(Evaluate, fields)
    if not caller.is_admin and (body.fresh or body.samples is not None):
        raise forbidden(
            "Only an admin may set `samples` or `fresh`, by which a score could be drawn again "
            "until it passes a floor.",
            "Leave them out.",
        )
    if _may_start(caller, record, "evaluate"):
        start_evaluation(
            gateway.stack, gateway.registry, record, body.samples, body.topics, body.fresh
        )
    return shown(gateway, caller, gateway.registry.records.get(record.submission_id))


@router.post("/{submission_id}/profile", status_code=202)
def profile(gateway: TheGateway, caller: Developer, record: Owned) -> Record:
    """Measure the load that it holds. `follow_ups.profile` follows the run."""
    if _may_start(caller, record, "profile"):
        start_profile(gateway.stack, gateway.registry, record)
    return shown(gateway, caller, gateway.registry.records.get(record.submission_id))


def _may_start(caller: Caller, record: Record, flow: FollowUpName) -> bool:
    """A developer joins the run that is under way, rather than queueing more behind it."""
    return caller.is_admin or flow not in record.follow_ups or record.follow_ups[flow].has_ended


def _stop(gateway: Gateway, caller: Caller, flow: str, record: Record, reason: str) -> Started:
    run_id = submitter_for(gateway, caller).stop(flow, record, reason)
    return Started(submission_id=record.submission_id, flow_run_id=run_id)
