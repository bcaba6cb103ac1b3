"""HTTP to a gateway. Its errors are raised again here as the errors that they were."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_json
from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt

from audition.base.errors import Failure, RefusedError, TransientError, summary

_TIMEOUT_SECONDS = 60


def _response(tries: RetryCallState) -> httpx.Response:
    assert tries.outcome is not None
    response: httpx.Response = tries.outcome.result()
    return response


# A request that met either limit was not carried out, so even a POST can be sent again.
_while_limited = Retrying(
    retry=retry_if_result(
        lambda answer: (
            (answer.status_code == 429 and "rate_limited" in answer.text)
            or (answer.status_code == 503 and "gateway_busy" in answer.text)
        )
    ),
    wait=lambda tries: min(60, int(_response(tries).headers.get("Retry-After", "1"))),
    stop=stop_after_attempt(3),
    retry_error_callback=_response,
)


class GatewayConnection:
    def __init__(self, url: str, key: str) -> None:
        self.url, key = url.strip().rstrip("/"), key.strip()
        if not re.fullmatch(
            r"https?://(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#]*)?", self.url
        ):
            raise RefusedError(
                "usage",
                "The gateway's address is not of the form http://HOST:PORT or https://HOST.",
                "Set AUDITION_GATEWAY_URL to it, and give the key apart, in AUDITION_API_KEY.",
            )
        if not re.fullmatch(r"[!-~]*", key):
            raise RefusedError(
                "key_invalid",
                "The API key has spaces or characters that no key has.",
                "Copy it again into AUDITION_API_KEY.",
            )
        # No idle connection is kept, so there is nothing to close.
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=urlsplit(self.url).hostname not in ("127.0.0.1", "localhost", "::1"),
        )

    def get(self, path: str, query: Mapping[str, Any]) -> Any:
        # Half of a surrogate pair cannot be put into an address.
        texts = {
            name: [
                str(each).encode(errors="replace").decode()
                for each in (value if isinstance(value, list) else [value])
            ]
            for name, value in query.items()
            if value not in (None, "")
        }
        return self._call("GET", path, params=texts)

    def post(
        self,
        path: str,
        body: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> Any:
        headers = {b"Content-Type": b"application/json"}
        try:
            content = to_json(body)
        except ValueError:
            raise RefusedError(
                "invalid_field",
                "The request holds a value that cannot be written as JSON.",
                "Give Unicode text, numbers, lists and dicts.",
            ) from None
        if idempotency_key:
            headers[b"Idempotency-Key"] = idempotency_key.strip().encode("unicode_escape")
        return self._call("POST", path, content=content, headers=headers, timeout=timeout)

    def _call(self, method: str, path: str, timeout: float = _TIMEOUT_SECONDS, **more: Any) -> Any:
        try:
            response = _while_limited(
                self._http.request, method, self.url + path, timeout=timeout, **more
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unavailable(summary(error, 120)) from None
        try:
            if response.is_success:
                return response.json()
            failure = TypeAdapter(Failure).validate_python(response.json()["error"])
        except (ValueError, LookupError, TypeError):
            reason = f"HTTP {response.status_code}, which is not an answer of Audition's"
            raise self._unavailable(reason) from None
        raise failure.exception()

    def _unavailable(self, reason: str) -> TransientError:
        return TransientError(
            "gateway_unavailable",
            f"The gateway at {self.url} cannot be used ({reason}).",
            "Check AUDITION_GATEWAY_URL, and that the gateway is running (`audition up`).",
        )
