"""Answers in OpenAI's protocol: whole, or as a stream of events."""

import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json

from audition.base.disconnects import while_connected
from audition.prompting.chat import OnText, Reply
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
        self._authors = deque[str]()

    async def whole(self) -> Response:
        reply = await while_connected(self._request, self._call.reply(self._body.order))
        content = self._form.whole(self._form.tidied(reply.model_output))
        found = {"choices": [_choice(content, reply.finish_reason)], "usage": _usage(reply)}
        head = self._head(self._call.model, self._form.whole_object)
        return Response(to_json(head | found), 200, self._headers(), "application/json")

    async def stream(self) -> Response:
        """Start the response with the first piece. An error before that has its own status."""
        reply = await ReplyInProgress.start(self._request, self._reply_in_pieces)
        headers = self._headers() | {"X-Accel-Buffering": "no"}  # Or nginx would hold it back.
        return ReplyStream(reply, self._events(reply), "text/event-stream", headers)

    async def _reply_in_pieces(self, on_text: OnText) -> Reply:
        """Note who wrote each piece. By the time it is sent, another member may have taken over."""

        def note_its_author(piece: str) -> None:
            self._authors.append(self._call.model)
            on_text(piece)

        return await self._call.reply(self._body.order, note_its_author)

    async def _events(self, reply: ReplyInProgress) -> AsyncIterator[str]:
        text = ""
        try:
            async for piece in reply.pieces():
                text, author = text + piece, self._authors.popleft()
                if self._form.tidied(text) != self._sent:
                    yield self._piece(author, text)
            yield self._ending(self._call.model, reply.task.result())
        except Exception as error:
            yield _event(await openai_error(self._request, error))

    def _piece(self, model: str, text: str) -> str:
        """Word what the text so far has, that has not been sent."""
        before, self._sent = self._sent, self._form.tidied(text)
        content = self._form.piece(self._sent[len(before) :], not before)
        return self._chunk(model, [_choice(content, None)])

    def _ending(self, model: str, reply: Reply) -> str:
        has_more = not self._sent or self._form.tidied(reply.model_output) != self._sent
        events = [self._piece(model, reply.model_output)] if has_more else []
        events.append(self._chunk(model, [_choice(self._form.closing, reply.finish_reason)]))
        if self._body.stream_options.include_usage:
            events.append(self._chunk(model, [], _usage(reply)))
        return "".join([*events, "data: [DONE]\n\n"])

    def _chunk(self, model: str, choices: list[Document], usage: Document | None = None) -> str:
        counts = {"usage": usage} if self._body.stream_options.include_usage else {}
        return _event(self._head(model, self._form.chunk_object) | {"choices": choices} | counts)

    def _head(self, model: str, kind: str) -> Document:
        return {"id": self._call.id, "created": self._created, "model": model, "object": kind}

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
