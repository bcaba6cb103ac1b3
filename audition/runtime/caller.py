"""Calls a service's routes over HTTP: from a thread, or from the gateway's event loop."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import httpx
from pydantic import TypeAdapter

from audition.base.errors import AuditionError, Failure, TransientError
from audition.prompting.chat import ChatRequest, OnText, Reply
from audition.records import Record
from audition.serving.lines import lines_of
from audition.serving.spec import (
    BACKGROUND,
    BATTLE,
    CALLER_HEADER,
    PRIORITY_HEADER,
    STREAM_TYPE,
    SUBMISSION_HEADER,
)

# Each service bounds its own queue. uvicorn drops a connection that has been idle for 5 s, and
# reusing one just then would fail.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)


class ServiceCaller(AbstractContextManager["ServiceCaller"]):
    def __init__(self, endpoint: str, submission_id: str, *, keeps_prompts: bool = True) -> None:
        self._submission_id = submission_id
        headers = {SUBMISSION_HEADER: submission_id}
        if not keeps_prompts:
            headers["Cache-Control"] = "no-store"
        # A proxy named in the environment could reach neither loopback nor a cluster's own names.
        self._http = httpx.Client(
            base_url=endpoint, headers=headers, trust_env=False, limits=_LIMITS
        )

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def is_ready(self, timeout: float = 2) -> bool:
        try:
            return self._http.get("/ready", timeout=timeout).status_code == 200
        except httpx.HTTPError:
            return False

    def is_ready_or_refuses(self) -> bool:
        """As `is_ready`, but raise the reason if the service has loaded and cannot serve this."""
        with suppress(TransientError), _explained(self._submission_id, 2):
            response = self._http.get("/ready", timeout=2)
            if response.status_code in (422, 500):
                _reply(response)
            return response.is_success
        return False

    def users(self) -> tuple[int, int]:
        """Count users' requests under way, and since the service started. Zeros if it is down."""
        try:
            state = self._http.get("/ready", timeout=5).json()
            return state["users"], state["users_served"]
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            return 0, 0

    def chat(
        self,
        request: ChatRequest,
        timeout: float,
        *,
        background: bool = False,
        battle: bool = False,
    ) -> Reply:
        """Ask for a reply. A `background` request is refused whenever users need its place."""
        headers = {PRIORITY_HEADER: BACKGROUND} if background else _marked(battle)
        with _explained(self._submission_id, timeout):
            body = request.model_dump()
            return _reply(self._http.post("/chat", json=body, headers=headers, timeout=timeout))


class ServiceConnections:
    """Calls any service without blocking, over connections that are shared and kept."""

    def __init__(self) -> None:
        self._http = httpx.AsyncClient(limits=_LIMITS, timeout=None, trust_env=False)

    async def close(self) -> None:
        await self._http.aclose()

    async def chat(
        self,
        record: Record,
        request: ChatRequest,
        cache_salt: str,
        timeout: float,
        *,
        battle: bool = False,
        on_text: OnText | None = None,
    ) -> Reply:
        """Ask for a reply. `on_text` gets its start in pieces, and the rest is only returned."""
        name, url = record.submission_id, f"{record.require_endpoint()}/chat"
        body = request.model_dump(exclude_unset=True)
        headers = {SUBMISSION_HEADER: name, CALLER_HEADER: cache_salt, **_marked(battle)}
        try:
            with _explained(name, timeout):
                async with asyncio.timeout(timeout):
                    if on_text is None:
                        return _reply(await self._http.post(url, json=body, headers=headers))
                    headers["Accept"] = STREAM_TYPE
                    async with self._http.stream("POST", url, json=body, headers=headers) as stream:
                        return await _streamed_reply(stream, on_text)
        except TransientError as error:
            if error.code == "wrong_service":  # Its port has passed to another service.
                raise _unreachable(name, "it has stopped") from None
            raise


def _marked(battle: bool) -> dict[str, str]:
    """Parking tells a battle, which any model could have had, from a chat with this one."""
    return {PRIORITY_HEADER: BATTLE} if battle else {}


def _reply(response: httpx.Response) -> Reply:
    """Read a chat's reply, or raise the error that the service answered with."""
    if response.is_success:
        return Reply.model_validate_json(response.content)
    raise _error_in(response.json())


async def _streamed_reply(response: httpx.Response, on_text: OnText) -> Reply:
    """Pass on a stream's pieces. Return its last line's reply, or raise its error."""
    last: dict[str, object] = {}
    # To the very end, or the connection could not be kept.
    async for line in lines_of(response):
        document = json.loads(line)
        if "text" in document:
            on_text(document["text"])
        else:
            last = document
    if "error" in last:
        raise _error_in(last)
    return Reply.model_validate(last)


def _error_in(document: dict[str, object]) -> AuditionError:
    return TypeAdapter(Failure).validate_python(document["error"]).exception()


@contextmanager
def _explained(name: str, timeout: float) -> Iterator[None]:
    """Give a code and a fix to a chat that timed out, or got no answer of a service's."""
    try:
        yield
    except (httpx.ReadTimeout, TimeoutError):
        raise TransientError(
            "chat_timeout",
            f"{name} did not answer within {timeout:g} s.",
            "Try again when it is less busy, or resubmit with a lower best_of.",
        ) from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise _unreachable(name, type(error).__name__) from None


def _unreachable(name: str, reason: str) -> TransientError:
    return TransientError(
        "service_unreachable",
        f"The service of {name} does not answer ({reason}).",
        "After `audition down`, run `audition up`. Otherwise try again shortly, or redeploy it. A "
        "service on Kubernetes answers only inside its cluster.",
    )
