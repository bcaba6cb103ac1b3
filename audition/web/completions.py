"""OpenAI's routes for models and completions. A model is a submission, or a channel."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from audition.base.errors import RefusedError
from audition.base.naming import is_given_name, is_submission_id
from audition.operations.context import forbidden
from audition.operations.reading import list_models
from audition.records import Record, Status
from audition.records.keys import KeyRole
from audition.web.access import Caller, DeveloperOrApp, chat_caller
from audition.web.bodies import fields_of, takes
from audition.web.calls import ChannelCall, DirectCall, call_to_channel
from audition.web.chat_routes import chat_router
from audition.web.gateway import Gateway, TheGateway, gateway_of
from audition.web.openai_answers import CHAT, TEXT, AnswerForm, answer
from audition.web.openai_requests import (
    ChatCompletionRequest,
    OpenAIRequest,
    TextCompletionRequest,
    read_request,
)

_ERROR = {"description": "OpenAI's error"}
router = APIRouter(prefix="/v1", tags=["openai"], responses={"default": _ERROR})
chats = chat_router(_ERROR)


@router.get("/models")
def list_deployed(gateway: TheGateway, caller: DeveloperOrApp) -> dict[str, Any]:
    """List an app's channels, or a developer's deployed submissions. An admin gets both."""
    models = []
    if caller.acts_as(KeyRole.APP):
        models += [_model(each.name, each.created_at) for each in gateway.registry.channels.all()]
    if caller.acts_as(KeyRole.DEVELOPER):
        models += map(_submission, list_models(gateway.context(caller.actor), Status.DEPLOYED))
    return {"object": "list", "data": models}


@router.get("/models/{submission_id}")
async def describe(
    gateway: TheGateway, caller: DeveloperOrApp, submission_id: str
) -> dict[str, Any]:
    """Describe a submission or a channel as an OpenAI model."""
    if await _means_a_channel(gateway, caller, submission_id):
        channel = await run_in_threadpool(gateway.registry.channels.get, submission_id)
        return _model(channel.name, channel.created_at)
    return _submission(await run_in_threadpool(gateway.context(caller.actor).record, submission_id))


@chats.post("/v1/chat/completions", tags=["openai"], openapi_extra=takes(ChatCompletionRequest))
async def complete(request: Request) -> Response:
    """Reply to a chat, in OpenAI's protocol."""
    return await _complete(request, ChatCompletionRequest, CHAT)


@chats.post("/v1/completions", tags=["openai"], openapi_extra=takes(TextCompletionRequest))
async def complete_text(request: Request) -> Response:
    """Continue a prompt as it is written, in OpenAI's protocol."""
    return await _complete(request, TextCompletionRequest, TEXT)


async def _complete(request: Request, kind: type[OpenAIRequest], form: AnswerForm) -> Response:
    caller = await chat_caller(request, KeyRole.DEVELOPER, KeyRole.APP)
    body = read_request(kind, await fields_of(request))
    call = await _call(await gateway_of(request), caller, body, form)
    return await answer(request, body, call, form)


async def _call(
    gateway: Gateway, caller: Caller, body: OpenAIRequest, form: AnswerForm
) -> ChannelCall | DirectCall:
    if await _means_a_channel(gateway, caller, body.model):
        return await call_to_channel(gateway, caller, body.model, body.user)
    record = await gateway.recent_record(caller.actor, body.model)
    if record.status != Status.DEPLOYED:  # OpenAI's client would retry the usual 409.
        raise RefusedError(
            "submission_not_found", f"{body.model} is {record.status}.", "Use one of /v1/models."
        )
    return DirectCall(gateway, caller, record, body.user, form.id_prefix)


async def _means_a_channel(gateway: Gateway, caller: Caller, model: str) -> bool:
    """Tell a channel from a submission. An app that names a submission is refused."""
    if caller.key.role != KeyRole.APP:
        return caller.is_admin and is_given_name(model) and bool(await gateway.routing(model))
    if is_submission_id(model):
        raise forbidden(
            "An app's key cannot name a submission.", "Name a channel. /v1/models lists them."
        )
    return True


def _submission(record: Record) -> dict[str, Any]:
    return _model(record.submission_id, record.timestamp, record.developer_uid)


def _model(name: str, created: datetime, owner: str = "audition") -> dict[str, Any]:
    return {"id": name, "object": "model", "created": int(created.timestamp()), "owned_by": owner}
