"""An error as a response: Audition's JSON, OpenAI's, or a page."""

import json
import logging
import traceback
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from audition.base.errors import AuditionError, Failure, PermanentError, RefusedError
from audition.web.disclosure import scrubbed
from audition.web.gateway import gateway_of
from audition.web.rates import RateError
from audition.web.rendering import page

logger = logging.getLogger(__name__)

_BY_KIND = {"refused": 422, "transient": 503, "platform": 503, "permanent": 500}
STATUS_BY_CODE = {
    "request_malformed": 400,
    "key_missing": 401,
    "key_invalid": 401,
    "invite_invalid": 401,
    "forbidden": 403,
    "submission_not_found": 404,
    "check_not_found": 404,
    "battle_not_found": 404,
    "voter_not_found": 404,
    "key_not_found": 404,
    "invite_not_found": 404,
    "channel_not_found": 404,
    "reply_not_found": 404,
    "ambiguous_submission": 409,
    "ambiguous_voter": 409,
    "ambiguous_key": 409,
    "ambiguous_invite": 409,
    "invite_full": 409,
    "wrong_status": 409,
    "already_voted": 409,
    "in_channel": 409,
    "idempotency_conflict": 409,
    "too_many_models": 409,
    "invite_expired": 410,
    "invite_revoked": 410,
    "request_too_large": 413,
    "card_too_large": 413,
    "rate_limited": 429,
    "too_many_checks": 429,
    "overloaded": 429,
    "gateway_busy": 503,
    "waking": 503,
    "chat_timeout": 504,
}
OPENAI_PREFIX = "/v1/"
_WAKING_SECONDS = 5
# Their messages quote a server's own words, and their fixes are the operator's to apply.
_OPERATORS_OWN = ("prefect_unavailable", "registry_unavailable", "registry_outdated")


class ErrorBody(BaseModel):
    error: Failure


async def respond(request: Request, cause: Exception) -> Response:
    error = _explained(request, cause)
    status = STATUS_BY_CODE.get(error.code, _BY_KIND[error.kind])
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if isinstance(cause, HTTPException):
        status, headers = cause.status_code, dict(cause.headers or {})
    if status in (429, 503):
        usual = _WAKING_SECONDS if error.code == "waking" else 1
        headers["Retry-After"] = str(error.retry_after if isinstance(error, RateError) else usual)
    failure, path = await _disclosed(request, error), request.scope["path"]
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        if status == 401:
            query = request.scope["query_string"].decode("latin-1")
            back = quote(path, errors="replace") + (f"?{query}" if query else "")
            return RedirectResponse(f"/sign-in?next={quote(back)}", 303)
        may_pass = status == 429 or status >= 500
        response = page(request, "error", status, failure=failure, may_pass=may_pass)
        response.headers.update(headers)
        return response
    return json_error(failure, status, headers, path.startswith(OPENAI_PREFIX))


def json_error(
    failure: dict[str, Any], status: int, headers: dict[str, str], as_openai: bool
) -> Response:
    if as_openai:
        status = 400 if status == 422 else status
        failure = _as_openai(failure, status)
    return Response(json.dumps({"error": failure}), status, headers, "application/json")


async def openai_error(request: Request, cause: Exception) -> dict[str, Any]:
    """Word an error that comes in mid-stream, when the status has been sent."""
    return {"error": _as_openai(await _disclosed(request, _explained(request, cause)), 500)}


def _explained(request: Request, cause: Exception) -> AuditionError:
    if isinstance(cause, AuditionError):
        return cause
    if isinstance(cause, HTTPException):
        return RefusedError(
            "route_not_found",
            f"There is no {request.method} {request.scope['path']!r:.200} here.",
            "/openapi.json lists the routes.",
        )
    if isinstance(cause, RequestValidationError):
        said = "; ".join(f"`{fault['loc'][-1]}`: {fault['msg']}" for fault in cause.errors())
        return RefusedError("invalid_field", f"{said}.", "Correct it as /openapi.json describes.")
    route = getattr(request.scope.get("route"), "path", "a request")
    logger.error("%s %s failed\n%s", request.method, route, _without_messages(cause))
    return PermanentError(
        "internal_error",
        "The gateway met an error that it does not know.",
        "This is a fault in Audition. The gateway's log has the traceback.",
    )


def _without_messages(error: BaseException) -> str:
    """Format a traceback without the errors' messages, which may quote a chat or a user's id."""
    text = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
    cause = error.__cause__
    return f"{_without_messages(cause)}, which led to\n{text}" if cause else text


async def _disclosed(request: Request, error: AuditionError) -> dict[str, Any]:
    caller = getattr(request.state, "caller", None)
    # A refusal speaks of the caller's own input.
    if (caller and caller.is_admin) or isinstance(error, RefusedError):
        return asdict(error.failure)
    if error.code in _OPERATORS_OWN:
        logger.warning("%s", error)
        part = "Prefect server" if error.code == "prefect_unavailable" else "registry"
        fix = "Try again shortly. If it lasts, tell the operator."
        error = type(error)(error.code, f"The gateway cannot use its {part}.", fix)
    return dict(scrubbed(asdict(error.failure), (await gateway_of(request)).home))


def _as_openai(failure: dict[str, Any], status: int) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    codes = dict.fromkeys(("submission_not_found", "channel_not_found"), "model_not_found")
    codes["key_invalid"] = "invalid_api_key"
    return {
        "message": f"{failure['message']} {failure['fix']}",
        "type": kinds.get(status, "invalid_request_error" if status < 500 else "server_error"),
        "param": None,
        "code": codes.get(failure["code"], failure["code"]),
    }
