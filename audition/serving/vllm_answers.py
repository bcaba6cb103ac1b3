"""Reads vLLM's answers, whole or streamed, into completions."""

from bisect import bisect_left
from collections.abc import Callable

import httpx
import msgspec

from audition.base.errors import AuditionError, TransientError
from audition.serving.completion import Completion, Ending, overflowed
from audition.serving.lines import lines_of


# These hold only the fields that are read, and skip the rest, such as each copy of the prompt.
class _Logprobs(msgspec.Struct):
    token_logprobs: list[float | None]


class _Choice(msgspec.Struct):
    index: int
    token_ids: list[int]
    logprobs: _Logprobs
    finish_reason: str | None = None

    def log_probabilities(self) -> list[float]:
        numbers = [each for each in self.logprobs.token_logprobs if each is not None]
        if len(numbers) < len(self.logprobs.token_logprobs):  # A stream writes NaN as null.
            raise overflowed()
        return numbers


class _Answer(msgspec.Struct):
    choices: list[_Choice]


def read_answer(response: httpx.Response, ending: Ending) -> list[Completion]:
    if response.is_error:
        raise _reported(response.status_code, response.content)
    choices = msgspec.json.decode(response.content, type=_Answer).choices
    choices.sort(key=lambda choice: choice.index)
    return [_completion(c.token_ids, c.log_probabilities(), ending) for c in choices]


async def read_stream(
    response: httpx.Response, ending: Ending, on_tokens: Callable[[list[int]], object]
) -> Completion:
    """Read one candidate from server-sent events, each of which holds its newest tokens."""
    if response.is_error:
        raise _reported(response.status_code, await response.aread())
    ids: list[int] = []
    logprobs: list[float] = []
    is_over = False
    async for line in lines_of(response.aiter_bytes()):
        event = line.removeprefix(b"data: ")
        if event.startswith(b'{"error"'):
            raise _reported(response.status_code, event)
        if not event.startswith(b"{"):
            continue
        (choice,) = msgspec.json.decode(event, type=_Answer).choices
        before, ids = len(ids), ids + choice.token_ids
        logprobs += choice.log_probabilities()
        starts = (ids[: n + 1] for n in range(before, len(ids)))
        if choice.finish_reason:
            is_over = True  # Reading on to the stream's end keeps the connection.
        elif any(ending.completion(start, 0, out_of_tokens=False) for start in starts):
            return _completion(ids, logprobs, ending)  # vLLM would go on.
        else:
            on_tokens(ids)
    if not is_over:
        raise failed("its stream was cut off")
    return _completion(ids, logprobs, ending)


def _completion(ids: list[int], logprobs: list[float], ending: Ending) -> Completion:
    """Decode a choice from its ids, so that the reply is cut as the torch engine would cut it."""

    def after(count: int) -> Completion | None:
        is_all = count == len(ids)
        return ending.completion(ids[:count], sum(logprobs[:count]), out_of_tokens=is_all)

    count = len(ids)
    if count > 1 and after(count - 1):  # It was not told of everything that ends a candidate.
        count = 1 + bisect_left(range(1, count), True, key=lambda n: after(n) is not None)
    completion = after(count)
    assert completion
    return ending.trimmed(completion, ids[:count], logprobs)


def _reported(status: int, answer: bytes) -> AuditionError:
    if b"not JSON compliant" in answer:
        return overflowed()
    return failed(f"HTTP {status}, {answer[:300].decode(errors='replace')}")


def failed(reason: str) -> TransientError:
    return TransientError(
        "engine_failed",
        f"vLLM did not complete the request: {reason}.",
        "Try again. If it repeats, read the service's log.",
    )
