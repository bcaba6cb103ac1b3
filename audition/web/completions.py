"""OpenAI's models and chat completions, over a developer's deployed submissions."""

import json
import secrets
import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BeforeValidator, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from audition.errors import Problem, RefusedError
from audition.prompting.chat import ChatRequest
from audition.records import Status
from audition.submission.fields import Text, Typed, mistake, validated
from audition.web.access import Developer, Owned, record_for
from audition.web.bodies import Fields, takes
from audition.web.gateway import TheGateway
from audition.web.services import while_connected

router = APIRouter(prefix="/v1", tags=["openai"])

# These promise another kind of answer, so ignoring them would mislead. Each has its idle value.
_UNSUPPORTED: dict[str, Any] = {
    "n": 1,
    "logprobs": False,
    "tools": [],
    "functions": [],
    "audio": None,
    "response_format": {"type": "text"},
}


def _as_text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else None for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise mistake("has a part that is not text", "Send only text.")
    return "\n".join(map(str, texts))


class CompletionMessage(Typed):
    model_config = ConfigDict(extra="ignore")

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[Text, BeforeValidator(_as_text)]
    name: Annotated[Text, Field(max_length=200)] | None = None


class CompletionRequest(Typed):
    """Sampling is as submitted: `temperature`, `max_tokens` and their like are ignored."""

    model_config = ConfigDict(extra="ignore")

    model: Text = Field(description="A submission's id.")
    messages: list[CompletionMessage] = Field(min_length=1)
    stream: bool = Field(False, description="The stream starts once the candidates are ranked.")
    seed: int | None = None
    stop: Annotated[list[Text], Field(max_length=64)] | Text = Field(default_factory=list)

    def chat_request(self) -> ChatRequest:
        names = {"assistant": "Bot", "user": "User"}
        names |= {m.role: m.name for m in self.messages if m.name and m.role in names}
        if names["user"] == names["assistant"]:
            raise RefusedError(
                "invalid_field",
                f"The user and the assistant are both called {names['user']!r}.",
                "Give one of them another `name`.",
            )
        turns = [message for message in self.messages if message.role in names]
        fields = {
            "memory": "\n".join(m.content for m in self.messages if m.role not in names),
            "bot_name": names["assistant"],
            "user_name": names["user"],
            "chat_history": [{"sender": names[m.role], "message": m.content} for m in turns],
            "seed": self.seed,
        }
        return validated(ChatRequest, fields)

    def cut(self, text: str) -> str:
        words = [self.stop] if isinstance(self.stop, str) else self.stop
        end = min((text.index(word) for word in words if word and word in text), default=None)
        return text[:end].strip()


@router.get("/models")
def list_deployed(gateway: TheGateway, caller: Developer) -> dict[str, Any]:
    deployed = gateway.registry.records.find(status=Status.DEPLOYED, developer=caller.developer)
    return {"object": "list", "data": [describe(record) for record in deployed]}


@router.get("/models/{submission_id}")
def describe(record: Owned) -> dict[str, Any]:
    return {
        "id": record.submission_id,
        "object": "model",
        "created": int(record.timestamp.timestamp()),
        "owned_by": record.developer_uid,
    }


@router.post("/chat/completions", openapi_extra=takes(CompletionRequest))
async def complete(
    request: Request, gateway: TheGateway, caller: Developer, fields: Fields
) -> Response:
    if refused := [
        name for name, idle in _UNSUPPORTED.items() if fields.get(name) not in (None, idle)
    ]:
        raise RefusedError.of(
            [Problem("invalid_field", f"`{n}` is not supported.", "Leave it out.") for n in refused]
        )
    body = validated(CompletionRequest, fields)
    record = await run_in_threadpool(record_for, gateway, caller, body.model)
    if record.status != Status.DEPLOYED:  # OpenAI's client would retry the usual 409.
        raise RefusedError(
            "submission_not_found", f"{body.model} is {record.status}.", "Use one of /v1/models."
        )
    reply = await while_connected(request, gateway.chat(record, body.chat_request()))
    message = {"role": "assistant", "content": body.cut(reply.model_output)}
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}

    def answer(kind: str, finish_reason: str | None, **content: Any) -> dict[str, Any]:
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
        return {**head, "object": kind, "model": body.model, "choices": [choice]}

    if not body.stream:
        return JSONResponse(answer("chat.completion", "stop", message=message))
    chunks = [
        answer("chat.completion.chunk", None, delta=message),
        answer("chat.completion.chunk", "stop", delta={}),
    ]
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return Response(events, media_type="text/event-stream")
