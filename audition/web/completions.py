"""OpenAI's routes for models and completions, over a developer's deployed submissions."""

import json
import secrets
import time
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from audition.base.disconnects import while_connected
from audition.base.errors import RefusedError
from audition.operations.reading import list_models
from audition.prompting.chat import Reply
from audition.records import Status
from audition.web.access import Caller, Developer, DevelopersContext, Owned
from audition.web.bodies import Fields, takes
from audition.web.gateway import Gateway, TheGateway
from audition.web.openai_requests import (
    ChatCompletionRequest,
    OpenAIRequest,
    TextCompletionRequest,
    read_request,
)

router = APIRouter(prefix="/v1", tags=["openai"])

IGNORED_HEADER = "Audition-Ignored"


@router.get("/models")
def list_deployed(context: DevelopersContext) -> dict[str, Any]:
    """List your deployed submissions as OpenAI's models."""
    deployed = list_models(context, Status.DEPLOYED)
    return {"object": "list", "data": [describe(record) for record in deployed]}


@router.get("/models/{submission_id}")
def describe(record: Owned) -> dict[str, Any]:
    """Describe a submission as an OpenAI model."""
    return {
        "id": record.submission_id,
        "object": "model",
        "created": int(record.timestamp.timestamp()),
        "owned_by": record.developer_uid,
    }


@router.post("/chat/completions", openapi_extra=takes(ChatCompletionRequest))
async def complete(
    request: Request, gateway: TheGateway, caller: Developer, fields: Fields
) -> Response:
    """Reply to a chat, in OpenAI's protocol."""
    body = read_request(ChatCompletionRequest, fields)
    answer = await _answer(request, gateway, caller, body, "chatcmpl")
    message = {"role": "assistant", "content": answer.reply.model_output.strip()}
    if body.stream:
        return answer.stream("chat.completion.chunk", {"delta": message}, {"delta": {}})
    return answer.whole("chat.completion", {"message": message})


@router.post("/completions", openapi_extra=takes(TextCompletionRequest))
async def complete_text(
    request: Request, gateway: TheGateway, caller: Developer, fields: Fields
) -> Response:
    """Continue a prompt as it is written, in OpenAI's protocol."""
    body = read_request(TextCompletionRequest, fields)
    answer = await _answer(request, gateway, caller, body, "cmpl")
    text = {"text": answer.reply.model_output}
    if body.stream:
        return answer.stream("text_completion", text, {"text": ""})
    return answer.whole("text_completion", text)


@dataclass(frozen=True)
class _Answer:
    reply: Reply
    head: dict[str, Any]
    headers: dict[str, str]
    streams_usage: bool

    def whole(self, kind: str, content: dict[str, Any]) -> Response:
        choices = [_choice(content, self.reply.finish_reason)]
        document = {**self.head, "object": kind, "choices": choices, "usage": self._usage()}
        return JSONResponse(document, headers=self.headers)

    def stream(self, kind: str, content: dict[str, Any], closing: dict[str, Any]) -> Response:
        chunks: list[dict[str, Any]] = [
            {"choices": [_choice(content, None)]},
            {"choices": [_choice(closing, self.reply.finish_reason)]},
        ]
        if self.streams_usage:
            chunks = [chunk | {"usage": None} for chunk in chunks]
            chunks.append({"choices": [], "usage": self._usage()})
        events = [json.dumps({**self.head, "object": kind, **chunk}) for chunk in chunks]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return Response(text, headers=self.headers, media_type="text/event-stream")

    def _usage(self) -> dict[str, object] | None:
        read, written = self.reply.input_tokens, self.reply.output_tokens
        if read is None or written is None:
            return None
        thought = self.reply.thinking_tokens or 0
        return {
            "prompt_tokens": read,
            "completion_tokens": written + thought,
            "total_tokens": read + written + thought,
            **({"completion_tokens_details": {"reasoning_tokens": thought}} if thought else {}),
        }


async def _answer(
    request: Request, gateway: Gateway, caller: Caller, body: OpenAIRequest, id_prefix: str
) -> _Answer:
    record = await run_in_threadpool(gateway.context(caller.actor).record, body.model)
    if record.status != Status.DEPLOYED:  # OpenAI's client would retry the usual 409.
        raise RefusedError(
            "submission_not_found", f"{body.model} is {record.status}.", "Use one of /v1/models."
        )
    replying = gateway.chat(record, body.order(record.submission), caller.cache_salt(body.user))
    reply = await while_connected(request, replying)
    head = {
        "id": f"{id_prefix}-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": body.model,
    }
    ignored = body.ignored(record.submission)
    headers = {IGNORED_HEADER: ", ".join(ignored)} if ignored else {}
    return _Answer(reply, head, headers, body.stream_options.include_usage)


def _choice(content: dict[str, Any], finish_reason: str | None) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
