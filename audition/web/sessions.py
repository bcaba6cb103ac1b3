"""Signing a browser in, with a key or an invite, and out again. No cookie holds either."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response
from pydantic import Field, SecretStr
from starlette.concurrency import run_in_threadpool

from audition.base.errors import RefusedError
from audition.inputs.fields import Typed, validated
from audition.operations.context import forbidden
from audition.records.invites import Invite
from audition.records.keys import Key
from audition.registry.invites import closed
from audition.web.access import (
    Caller,
    Person,
    cookie_name,
    count_wrong_key,
    own_address,
    refuse_other_sites,
)
from audition.web.bodies import Fields, takes
from audition.web.gateway import Gateway, TheGateway

router = APIRouter(prefix="/session", tags=["pages"])

# Browsers keep no cookie for longer. Each sign-in renews it.
_GUEST_LIFETIME = timedelta(days=400)


class GuestSignIn(Typed):
    """What a guest's browser signs in with."""

    token: SecretStr | None = Field(
        default=None,
        description="The token in an invite's link. Left out: the guest that the browser has been.",
    )


@router.post("")
async def sign_in(request: Request, response: Response, gateway: TheGateway, caller: Person) -> Key:
    """Exchange the key in the Authorization header for a cookie."""
    if caller.session:  # Or a stolen cookie could be renewed for ever.
        raise forbidden("A session cannot open another.", "Sign in with a key.")
    await _open_session(request, response, gateway, caller.key)
    return caller.key


@router.post("/invite", openapi_extra=takes(GuestSignIn))
async def sign_in_as_guest(
    request: Request, response: Response, gateway: TheGateway, fields: Fields
) -> Key:
    """Sign a browser in by an invite, with no key. One that is known already takes no place."""
    refuse_other_sites(request)
    token, invite = validated(GuestSignIn, fields).token, None
    if token is not None:
        invite = await _unrevoked_invite(request, gateway, token.get_secret_value())
        if signed_in := await run_in_threadpool(_signed_in, request, gateway):
            return signed_in
    if guest := await run_in_threadpool(remembered_guest, request, gateway):
        secret = request.cookies[_guest_cookie_name(request)]
        gateway.rates.count(Caller(guest).requests(await gateway.limits.get()))
    elif invite:
        guest, secret = await run_in_threadpool(gateway.registry.invites.admit, invite.invite_id)
    else:
        raise RefusedError(
            "key_missing",
            "This browser has no invite to go on with.",
            "Open your invite link, or sign in with a key.",
        )
    _set_cookie(request, response, _guest_cookie_name(request), secret, _GUEST_LIFETIME)
    await _open_session(request, response, gateway, guest)
    return guest


@router.post("/end", status_code=204)
def sign_out(request: Request, response: Response, gateway: TheGateway, caller: Person) -> None:
    """End the browser's session. A guest is still remembered."""
    if caller.session:
        gateway.registry.keys.close_session(caller.session)
    response.delete_cookie(cookie_name(request), httponly=True)


def remembered_guest(request: Request, gateway: Gateway) -> Key | None:
    """Return the guest that this browser has been, unless their invite is revoked. It blocks."""
    secret = request.cookies.get(_guest_cookie_name(request))
    return gateway.registry.keys.of_guest(secret) if secret else None


def has_been_guest(request: Request) -> bool:
    return _guest_cookie_name(request) in request.cookies


def _signed_in(request: Request, gateway: Gateway) -> Key | None:
    session = request.cookies.get(cookie_name(request))
    return gateway.registry.keys.of_session(session) if session else None


async def _unrevoked_invite(request: Request, gateway: Gateway, token: str) -> Invite:
    invite = await run_in_threadpool(gateway.registry.invites.identify, token.strip())
    if invite is None:
        count_wrong_key(request, gateway, await gateway.limits.get())
        raise RefusedError(
            "invite_invalid",
            "This invite link is not valid.",
            "Check that you have the whole link, or ask the person who invited you for a new one.",
        )
    if invite.state == "revoked":
        raise closed(invite)
    return invite


async def _open_session(request: Request, response: Response, gateway: Gateway, key: Key) -> None:
    lifetime = timedelta(hours=(await gateway.limits.get()).session_hours)
    token = await run_in_threadpool(gateway.registry.keys.open_session, key, lifetime)
    _set_cookie(request, response, cookie_name(request), token, lifetime)


def _guest_cookie_name(request: Request) -> str:
    return f"{cookie_name(request)}-guest"


def _set_cookie(
    request: Request, response: Response, name: str, value: str, lifetime: timedelta
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        secure=own_address(request).startswith("https"),
        httponly=True,
        samesite="lax",
    )
