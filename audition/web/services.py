"""Calls to the models' services, over connections that are shared and kept."""

import asyncio

import httpx
from pydantic import TypeAdapter

from audition.base.errors import Failure, TransientError
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Record
from audition.serving.spec import CALLER_HEADER, SUBMISSION_HEADER

_FAILURE = TypeAdapter(Failure)


class ServiceConnections:
    def __init__(self) -> None:
        # Each service bounds its own queue. It drops a connection after 5 idle seconds.
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=64, keepalive_expiry=2
        )
        self._http = httpx.AsyncClient(limits=limits, timeout=None, trust_env=False)

    async def close(self) -> None:
        await self._http.aclose()

    async def chat(
        self, record: Record, request: ChatRequest, cache_salt: str, timeout: float
    ) -> Reply:
        name, url = record.submission_id, f"{record.serving_endpoint()}/chat"
        body = request.model_dump(exclude_unset=True)
        headers = {SUBMISSION_HEADER: name, CALLER_HEADER: cache_salt}
        try:
            async with asyncio.timeout(timeout):
                answer = await self._http.post(url, json=body, headers=headers)
            if answer.is_success:
                return Reply.model_validate_json(answer.content)
            failure = _FAILURE.validate_python(answer.json()["error"])
        except TimeoutError:
            raise TransientError(
                "chat_timeout",
                f"{name} did not answer within the gateway's {timeout:g} s.",
                "Try again when it is less busy, or resubmit with a lower best_of.",
            ) from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise _unreachable(name, type(error).__name__) from None
        if failure.code == "wrong_service":
            raise _unreachable(name, "it has stopped")
        raise failure.exception()


def _unreachable(name: str, reason: str) -> TransientError:
    return TransientError(
        "service_unreachable",
        f"The service of {name} does not answer ({reason}).",
        "Try again shortly. If it lasts, redeploy it.",
    )
