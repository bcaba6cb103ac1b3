"""Answers in OpenAI's protocol: whole, or as a stream of events."""

import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from audition.base.disconnects import while_connected
from audition.prompting.chat import Reply
from audition.serving.streaming import ReplyInProgress, ReplyStream
from audition.web.calls import ChannelCall, DirectCall
from audition.web.failures import openai_error
from audition.web.openai_requests import OpenAIRequest

IGNORED_HEADER = "Audition-Ignored"

Document = dict[str, Any]


@dataclass(frozen=True)
class AnswerForm:
    """What differs between a chat's answer and a plain completion's."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    tidied: Callable[[str], str]
    whole: Callable[[str], Document]
    piece: Callable[[str, bool], Document]
    """From a piece of text, and whether it is the first."""
    closing: Document


CHAT = AnswerForm(
    "chatcmpl",
    "chat.completion",
    "chat.completion.chunk",
    str.strip,
    whole=lambda text: {"message": {"role": "assistant", "content": text}},
    piece=lambda text, is_first: {
        "delta": {"role": "assistant", "content": text} if is_first else {"content": text}
    },
    closing={"delta": {}},
)
TEXT = AnswerForm(
    "cmpl",
    "text_completion",
    "text_completion",
    str,
    whole=lambda text: {"text": text},
    piece=lambda text, _: {"text": text},
    closing={"text": ""},
)


async def answer(
    request: Request, body: OpenAIRequest, call: ChannelCall | DirectCall, form: AnswerForm
) -> Response:
    writer = _Writer(request, body, call, form)
    return await (writer.stream() if body.stream else writer.whole())


class _Writer:
    def __init__(
        self,
        request: Request,
        body: OpenAIRequest,
        call: ChannelCall | DirectCall,
        form: AnswerForm,
    ) -> None:
        self._request, self._body, self._call, self._form = request, body, call, form
        self._created, self._sent = int(time.time()), ""

    async def whole(self) -> Response:
        reply = await while_connected(self._request, self._call.reply(self._body.order))
        content = self._form.whole(self._form.tidied(reply.model_output))
        found = {"choices": [_choice(content, reply.finish_reason)], "usage": _usage(reply)}
        return JSONResponse(self._head(self._form.whole_object) | found, headers=self._headers())

    async def stream(self) -> Response:
        """Start the response with the first piece. An error before that has its own status."""
        reply = await ReplyInProgress.start(
            self._request, partial(self._call.reply, self._body.order)
        )
        headers = self._headers() | {"X-Accel-Buffering": "no"}  # Or nginx would hold it back.
        return ReplyStream(reply, self._events(reply), "text/event-stream", headers)

    async def _events(self, reply: ReplyInProgress) -> AsyncIterator[str]:
        text = ""
        try:
            async for piece in reply.pieces():
                text += piece
                if self._form.tidied(text) != self._sent:
                    yield self._piece(text)
            yield self._ending(reply.task.result())
        except Exception as error:
            yield _event(await openai_error(self._request, error))

    def _piece(self, text: str) -> str:
        """Word what the text so far has, that has not been sent."""
        before, self._sent = self._sent, self._form.tidied(text)
        return self._chunk([_choice(self._form.piece(self._sent[len(before) :], not before), None)])

    def _ending(self, reply: Reply) -> str:
        has_more = not self._sent or self._form.tidied(reply.model_output) != self._sent
        events = [self._piece(reply.model_output)] if has_more else []
        events.append(self._chunk([_choice(self._form.closing, reply.finish_reason)]))
        if self._body.stream_options.include_usage:
            events.append(self._chunk([], _usage(reply)))
        return "".join([*events, "data: [DONE]\n\n"])

    def _chunk(self, choices: list[Document], usage: Document | None = None) -> str:
        counts = {"usage": usage} if self._body.stream_options.include_usage else {}
        return _event(self._head(self._form.chunk_object) | {"choices": choices} | counts)

    def _head(self, kind: str) -> Document:
        call = self._call
        return {"id": call.id, "created": self._created, "model": call.model, "object": kind}

    def _headers(self) -> dict[str, str]:
        ignored = self._body.ignored(self._call.record.submission)
        return {IGNORED_HEADER: ", ".join(ignored)} if ignored else {}


def _event(document: Document) -> str:
    return f"data: {json.dumps(document)}\n\n"


def _choice(content: Document, finish_reason: str | None) -> Document:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(reply: Reply) -> Document | None:
    read, written = reply.input_tokens, reply.output_tokens
    if read is None or written is None:
        return None
    thought = reply.thinking_tokens or 0
    return {
        "prompt_tokens": read,
        "completion_tokens": written + thought,
        "total_tokens": read + written + thought,
        **({"completion_tokens_details": {"reasoning_tokens": thought}} if thought else {}),
    }
