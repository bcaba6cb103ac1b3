"""Who is calling, and what they may reach."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.concurrency import run_in_threadpool

from audition.base.errors import RefusedError
from audition.base.hashing import secret_digest
from audition.base.limits import Limits
from audition.base.metrics_token import is_scraper
from audition.operations.context import Actor, Context, forbidden
from audition.records import Record
from audition.records.keys import Key, KeyRole
from audition.web.gateway import Gateway, TheGateway, gateway_of
from audition.web.rates import Allowance

# Another site's page cannot send a header of its own without a CORS grant, and none is given.
PAGE_HEADER = "Audition-Page"

BEARER = HTTPBearer(auto_error=False, description="A key from `audition keys create`.")
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]


@dataclass(frozen=True)
class Caller:
    """The holder of a key, calling with the key itself or with a browser's session."""

    key: Key
    session: str | None = None
    """The cookie's token, for a browser."""

    @property
    def is_admin(self) -> bool:
        return self.key.role == KeyRole.ADMIN

    @property
    def is_guest(self) -> bool:
        return self.key.invite_id is not None

    @property
    def actor(self) -> Actor:
        return Actor(self.key.name, is_admin=self.is_admin, is_remote=True, key_id=self.key.key_id)

    def acts_as(self, role: str) -> bool:
        return self.key.role in (role, KeyRole.ADMIN)

    def requests(self, limits: Limits) -> Allowance:
        """The key's allowance of requests of any kind."""
        is_shared = self.key.role in (KeyRole.VOTER, KeyRole.APP) and not self.is_guest
        most = limits.voter_requests_per_minute if is_shared else limits.requests_per_minute
        return Allowance(f"key {self.key.key_id}", most, "requests from this key")

    def cache_salt(self, user: str | None = None) -> str:
        """A value that keeps this key, browser and app's user apart in a prompt cache."""
        # A guest is one browser, so signing in again does not make another.
        browser = None if self.is_guest else self.session
        return secret_digest(ascii((self.key.key_id, browser, user)))


def cookie_name(request: Request) -> str:
    # Cookies ignore ports, and two homes' gateways differ in nothing else.
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"audition-{port}" if port.isascii() and port.isdigit() else "audition"


def own_address(request: Request) -> str:
    """Return the gateway's address, as the caller knows it."""
    # Behind a proxy that ends TLS, only the browser's Origin tells.
    origin = request.headers.get("origin", "")
    return (
        origin if re.fullmatch(r"https?://[^/\s]+", origin) else str(request.base_url).rstrip("/")
    )


async def _identified(request: Request, gateway: TheGateway, bearer: _Bearer) -> Caller:
    async def identify(secret: str) -> Key | None:
        return await run_in_threadpool(gateway.registry.keys.identify, secret)

    return await _caller(request, gateway, bearer, identify)


async def _caller(
    request: Request,
    gateway: Gateway,
    bearer: HTTPAuthorizationCredentials | None,
    identify: Callable[[str], Awaitable[Key | None]],
) -> Caller:
    keys, limits = gateway.registry.keys, await gateway.limits.get()
    session = None if bearer else request.cookies.get(cookie_name(request))
    if bearer:
        key = await identify(bearer.credentials.strip())
    elif session:
        refuse_other_sites(request)
        key = await run_in_threadpool(keys.of_session, session)
    else:
        raise RefusedError(
            "key_missing",
            "The request has no API key.",
            "Set AUDITION_API_KEY, or send the header `Authorization: Bearer KEY`.",
        )
    if key is None:
        count_wrong_key(request, gateway, limits)
        raise RefusedError(
            "key_invalid",
            "The session has ended." if session else "The API key is unknown, or was revoked.",
            "Sign in again." if session else "Copy it again, or ask the operator for a new one.",
        )
    request.state.caller = caller = Caller(key, session)
    gateway.rates.count(caller.requests(limits))
    return caller


def count_wrong_key(request: Request, gateway: Gateway, limits: Limits) -> None:
    # A right key from the same address still passes: behind a proxy, that is everyone's.
    address = request.client.host if request.client else ""
    most = limits.failed_sign_ins_per_minute
    gateway.rates.count(Allowance(f"address {address}", most, "wrong keys from one address"))


def refuse_other_sites(request: Request) -> None:
    """Refuse a change from another site's page. SameSite lets other ports of this host in."""
    elsewhere = request.headers.get("sec-fetch-site", "same-origin") != "same-origin"
    if request.method != "GET" and (elsewhere or PAGE_HEADER not in request.headers):
        raise forbidden(
            "A browser's session can change things only from the gateway's own pages.",
            "From anywhere else, send the header `Authorization: Bearer KEY`.",
        )


def _holding(*roles: KeyRole) -> Callable[[Caller], Awaitable[Caller]]:
    """Make a dependency that admits these roles, and an admin."""

    async def admitted(caller: Annotated[Caller, Depends(_identified)]) -> Caller:
        return _admitted(caller, roles)

    return admitted


async def chat_caller(request: Request, *roles: KeyRole) -> Caller:
    """Admit these roles, and an admin, to a chat. An API key is read at most once a second."""
    gateway, bearer = await gateway_of(request), await BEARER(request)
    return _admitted(await _caller(request, gateway, bearer, gateway.recent_key), roles)


def _admitted(caller: Caller, roles: Sequence[KeyRole]) -> Caller:
    if not (caller.is_admin or caller.key.role in roles):
        wanted = (*roles, KeyRole.ADMIN)
        raise forbidden(
            f"This takes the role {' or '.join(wanted)}, and your key's is {caller.key.role}.",
            f"Ask the operator for a key: `audition keys create NAME --role {wanted[0]}`.",
        )
    return caller


# A person's key, and not an app's.
_person = _holding(KeyRole.DEVELOPER, KeyRole.VOTER)

Person = Annotated[Caller, Depends(_person)]
Admin = Annotated[Caller, Depends(_holding())]
Developer = Annotated[Caller, Depends(_holding(KeyRole.DEVELOPER))]
Voter = Annotated[Caller, Depends(_holding(KeyRole.VOTER))]
App = Annotated[Caller, Depends(_holding(KeyRole.APP))]
DeveloperOrApp = Annotated[Caller, Depends(_holding(KeyRole.DEVELOPER, KeyRole.APP))]
VoterOrApp = Annotated[Caller, Depends(_holding(KeyRole.VOTER, KeyRole.APP))]


async def scraper_or_person(request: Request, gateway: TheGateway, bearer: _Bearer) -> None:
    """Admit the metrics token as well as a key, so that Prometheus need hold no key."""
    if not is_scraper(request.headers.get("authorization")):
        await _person(await _identified(request, gateway, bearer))


async def _context(gateway: TheGateway, caller: Developer) -> Context:
    return gateway.context(caller.actor)


DevelopersContext = Annotated[Context, Depends(_context)]


def _owned(context: DevelopersContext, submission_id: str) -> Record:
    return context.record(submission_id)


Owned = Annotated[Record, Depends(_owned)]
