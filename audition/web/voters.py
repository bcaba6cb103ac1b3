"""The routes for voters, which are an admin's."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool

from audition.inputs.fields import validated
from audition.operations import voters
from audition.records.arena import Voter, VoterChange
from audition.web.access import Admin, Caller
from audition.web.bodies import Fields, takes
from audition.web.endpoints import add_route, body_of
from audition.web.gateway import Gateway, TheGateway

router = APIRouter(tags=["voters"])

Change = Callable[..., VoterChange]


def list_voters(gateway: TheGateway, caller: Admin) -> list[Voter]:
    return voters.list_voters(gateway.context(caller.actor))


def _add_change(operation: Change) -> None:
    """Serve an operation whose arguments come in the body, where no proxy logs a user's id."""
    body = body_of(operation)

    async def endpoint(gateway: TheGateway, caller: Admin, fields: Fields) -> VoterChange:
        # An app's ids may be numbers, as in `POST /battles`.
        texts = {name: str(v) if type(v) is int else v for name, v in fields.items()}
        return await _apply(gateway, caller, operation, **dict(validated(body, texts)))

    add_route(router, operation, endpoint, takes(body))


add_route(router, voters.list_voters, list_voters, None)
for change in (voters.void_voter, voters.restore_voter, voters.forget_user):
    _add_change(change)


@router.post("/voters/{voter}/void")
async def void_by_pseudonym(gateway: TheGateway, caller: Admin, voter: str) -> VoterChange:
    """Void a voter by pseudonym. Keep a user's id out of the address, which a proxy may log."""
    return await _apply(gateway, caller, voters.void_voter, voter=voter)


@router.post("/voters/{voter}/restore")
async def restore_by_pseudonym(gateway: TheGateway, caller: Admin, voter: str) -> VoterChange:
    """Restore a voter by pseudonym."""
    return await _apply(gateway, caller, voters.restore_voter, voter=voter)


async def _apply(gateway: Gateway, caller: Caller, operation: Change, **given: Any) -> VoterChange:
    await gateway.attempts.flush()
    result = await run_in_threadpool(operation, gateway.context(caller.actor), **given)
    gateway.outdate_standings(caller.cache_salt())
    return result
