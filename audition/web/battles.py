"""The routes for battles and their votes."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from audition.base.disconnects import while_connected
from audition.base.errors import RefusedError, TransientError
from audition.base.hashing import secret_digest
from audition.base.limits import Limits
from audition.inputs.fields import validated
from audition.operations import battles
from audition.operations.battle_requests import NewBattle
from audition.operations.battles import Matchup, Roster
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Record
from audition.records.arena import Battle
from audition.web.access import Caller, Voter, VoterOrApp
from audition.web.bodies import Fields, takes
from audition.web.disclosure import revealed
from audition.web.endpoints import add_route, body_of
from audition.web.gateway import Gateway, TheGateway
from audition.web.rates import Allowance, RateError
from audition.web.standings import aliases_for

router = APIRouter(tags=["arena"])

_Vote: Any = body_of(battles.vote)


async def open_battle(
    request: Request, gateway: TheGateway, caller: VoterOrApp, fields: Fields
) -> Battle:
    """Written by hand, so that a battle holds no thread, and stops when its caller hangs up."""
    body, limits = NewBattle.checked(fields), await gateway.limits.get()
    user_id, chat = _user_id(caller, body, limits), body.chat_only()
    roster = await gateway.roster.get()
    first = roster.draw()
    _count_battle(gateway, caller, user_id, limits)
    replying = _replies(gateway, roster, first, chat, caller.cache_salt(user_id))
    matchup, replies = await while_connected(request, replying)
    context = gateway.context(caller.actor)
    return await run_in_threadpool(matchup.store, context, user_id, chat, replies)


async def vote(gateway: TheGateway, caller: VoterOrApp, battle_id: str, fields: Fields) -> Battle:
    context, winner = gateway.context(caller.actor), validated(_Vote, fields).winner
    battle = await run_in_threadpool(battles.vote, context, battle_id, winner)
    gateway.outdate_standings(caller.cache_salt())
    return revealed(battle, await run_in_threadpool(aliases_for, gateway, caller))


add_route(router, battles.open_battle, open_battle, takes(NewBattle))
add_route(router, battles.vote, vote, takes(_Vote))


@router.get("/battles/{battle_id}")
def show_battle(gateway: TheGateway, caller: Voter, battle_id: str) -> Battle:
    """Get a battle's replies, and once it has its vote, the models' names."""
    battle = gateway.registry.battles.get(battle_id, key_id=caller.key.key_id)
    return revealed(battle, aliases_for(gateway, caller))


@router.get("/battles/{battle_id}/request")
def show_conversation(gateway: TheGateway, caller: Voter, battle_id: str) -> ChatRequest:
    """Get the conversation that the battle's replies answer."""
    return gateway.registry.battles.request(battle_id, key_id=caller.key.key_id)


def _user_id(caller: Caller, body: NewBattle, limits: Limits) -> str:
    """Say who will vote. An app names its user, and a browser has no say."""
    if caller.session and limits.voter_per_session and not caller.is_guest:
        return f"browser-{secret_digest(caller.session)[:16]}"
    if caller.session:  # Or signing in again would make a new voter.
        return caller.key.name
    if not body.user_id:
        raise RefusedError(
            "missing_field",
            "`user_id` is required.",
            "Add your app's id for the user. At the command line, that is --user.",
        )
    return body.user_id


def _count_battle(gateway: Gateway, caller: Caller, user_id: str, limits: Limits) -> None:
    # Each browser has an allowance, even where several are one voter.
    user, key = f"user {caller.cache_salt(user_id)}", f"battles {caller.key.key_id}"
    try:
        gateway.rates.count(
            Allowance(user, limits.user_battles_per_minute, "battles from one user"),
            Allowance(key, limits.battles_per_minute, "battles from this key"),
        )
    except RateError:
        # Or one user who keeps trying would use up the requests of the key's other users.
        gateway.rates.refund(caller.requests(limits))
        raise


async def _replies(
    gateway: Gateway, roster: Roster, matchup: Matchup, chat: ChatRequest, salt: str
) -> tuple[Matchup, list[Reply]]:
    """Ask both models. If one is not running, ask another pair."""

    async def ask(record: Record) -> Reply:
        with roster.dropping_if_down(record):
            return await gateway.battle(record, chat, salt)

    while True:
        asking = [asyncio.ensure_future(ask(record)) for record in matchup.models]
        try:
            with matchup.voiding_on_failure():
                return matchup, await asyncio.gather(*asking)
        except TransientError:
            if not roster.can_replace(matchup):
                raise
        finally:
            for each in asking:
                each.cancel()
        matchup = roster.draw()
