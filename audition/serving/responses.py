"""An error as a service's HTTP response."""

import json
from dataclasses import asdict

from starlette.responses import Response

from audition.base.errors import AuditionError, RefusedError

_STATUS = {
    "secret_missing": 401,
    "request_too_large": 413,
    "wrong_service": 421,
    "overloaded": 429,
    "not_ready": 503,
}


def error_response(error: AuditionError) -> Response:
    status = _STATUS.get(error.code, 422 if isinstance(error, RefusedError) else 500)
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    body = json.dumps({"error": asdict(error.failure)})
    return Response(body, status, headers, media_type="application/json")
