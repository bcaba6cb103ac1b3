"""Signing a browser in with a key, and out again. Its cookie never holds the key."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from audition.operations.context import forbidden
from audition.records.keys import Key
from audition.web.access import Person, cookie_name
from audition.web.gateway import TheGateway

router = APIRouter(prefix="/session", tags=["pages"])


@router.post("")
async def sign_in(request: Request, response: Response, gateway: TheGateway, caller: Person) -> Key:
    """Exchange the key in the Authorization header for a cookie."""
    if caller.session:  # Or a stolen cookie could be renewed for ever.
        raise forbidden("A session cannot open another.", "Sign in with a key.")
    lifetime = timedelta(hours=(await gateway.limits.get()).session_hours)
    token = await run_in_threadpool(gateway.registry.keys.open_session, caller.key, lifetime)
    # Behind a proxy that ends TLS, only the browser's Origin tells.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(
        cookie_name(request),
        token,
        max_age=int(lifetime.total_seconds()),
        secure=secure,
        httponly=True,
        samesite="lax",
    )
    return caller.key


@router.post("/end", status_code=204)
def sign_out(request: Request, response: Response, gateway: TheGateway, caller: Person) -> None:
    """End the browser's session."""
    if caller.session:
        gateway.registry.keys.close_session(caller.session)
    response.delete_cookie(cookie_name(request), httponly=True)
