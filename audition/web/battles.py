"""The routes for battles, votes and the leaderboard."""

import asyncio
import logging
import random

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from audition.base.disconnects import while_connected
from audition.base.errors import AuditionError, RefusedError, TransientError
from audition.base.hashing import secret_digest
from audition.inputs.fields import Text, Typed, validated
from audition.prompting.chat import ChatRequest
from audition.records import Record
from audition.records.arena import Battle, Standing, Standings, Winner
from audition.records.keys import KeyRole
from audition.web.access import Anyone, Caller, Voter
from audition.web.bodies import Fields, takes
from audition.web.disclosure import public, revealed
from audition.web.gateway import Gateway, TheGateway

logger = logging.getLogger(__name__)

router = APIRouter(tags=["arena"])

# Not the default generator, whose next sides could be worked out from those already revealed.
_RANDOM = random.SystemRandom()


class NewBattle(ChatRequest):
    user_id: Text | None = Field(
        None, max_length=200, description="Your app's own id for its user. Required with a key."
    )
    seed: int | None = Field(
        None, description="Ignored: a reply that could be repeated would give its model away."
    )


class Vote(Typed):
    winner: Winner


@router.post("/battles", status_code=201, openapi_extra=takes(NewBattle))
async def open_battle(
    request: Request, gateway: TheGateway, caller: Voter, fields: Fields
) -> Battle:
    """Get two anonymous replies, on random sides. If either model fails, there is no battle."""
    if type(fields.get("user_id")) is int:
        fields["user_id"] = str(fields["user_id"])
    body = NewBattle.checked(fields)
    user_id = body.user_id or _visitor(caller)
    chat = ChatRequest.model_validate(body.model_dump(exclude={"user_id", "seed"}))
    roster = await gateway.roster.get()
    if len(roster.models) < 2:
        raise TransientError(
            "too_few_models",
            "A battle needs two models that are deployed and have passed the floors.",
            "Deploy another. One that lacks a score with a floor needs `audition evaluate`, and "
            "`audition doctor` names a floor that no judge measures.",
        )
    a, b = roster.pairing.choose(list(roster.models), _RANDOM)
    pair = [roster.models[a], roster.models[b]]
    replying = _replies(gateway, pair, chat, caller.cache_salt(user_id))
    reply_a, reply_b = await while_connected(request, replying)
    return await run_in_threadpool(
        gateway.registry.battles.open,
        key_id=caller.key.key_id,
        user_id=user_id,
        request=chat,
        model_a=a,
        model_b=b,
        reply_a=reply_a,
        reply_b=reply_b,
    )


@router.get("/battles/{battle_id}")
def show_battle(gateway: TheGateway, caller: Voter, battle_id: str) -> Battle:
    """Get a battle's replies, and once it has its vote, the models' names."""
    battle = gateway.registry.battles.get(battle_id, key_id=caller.key.key_id)
    return revealed(battle, _aliases(gateway, caller))


@router.get("/battles/{battle_id}/request")
def show_conversation(gateway: TheGateway, caller: Voter, battle_id: str) -> ChatRequest:
    """Get the conversation that the battle's replies answer."""
    return gateway.registry.battles.request(battle_id, key_id=caller.key.key_id)


@router.post("/battles/{battle_id}/vote", openapi_extra=takes(Vote))
async def vote(gateway: TheGateway, caller: Voter, battle_id: str, fields: Fields) -> Battle:
    """Cast the battle's one vote, with the key that opened it. The answer names the models."""
    winner = validated(Vote, fields).winner
    battles, key_id = gateway.registry.battles, caller.key.key_id
    battle = await run_in_threadpool(battles.vote, battle_id, winner, key_id=key_id)
    gateway.standings.outdate()
    return revealed(battle, await run_in_threadpool(_aliases, gateway, caller))


@router.get("/leaderboard")
async def leaderboard(gateway: TheGateway, caller: Anyone) -> list[Standing]:
    """List every rated or deployed model, best first."""
    return await standings_for(gateway, caller)


@router.get("/leaderboard.csv", response_class=Response)
async def leaderboard_csv(gateway: TheGateway, caller: Anyone) -> Response:
    """Get the leaderboard as CSV, for a spreadsheet."""
    # With the mark, a spreadsheet reads the names as UTF-8.
    text = (await standings_for(gateway, caller)).csv().encode("utf-8-sig", "replace")
    headers = {"Content-Disposition": 'attachment; filename="leaderboard.csv"'}
    return Response(text, headers=headers, media_type="text/csv")


async def standings_for(gateway: Gateway, caller: Caller) -> Standings:
    standings = await gateway.standings.get()
    if caller.is_admin:
        return Standings(standings)
    return public(standings, await run_in_threadpool(_aliases, gateway, caller))


def _aliases(gateway: Gateway, caller: Caller) -> dict[str, str]:
    """The names that this caller gets in place of private repos'."""
    owner = caller.key.name if caller.acts_as(KeyRole.DEVELOPER) else None
    return {} if caller.is_admin else gateway.registry.records.aliases(unless_of=owner)


def _visitor(caller: Caller) -> str:
    if caller.session is None:
        raise RefusedError("missing_field", "`user_id` is required.", "Add your app's id for them.")
    return f"browser-{secret_digest(caller.session)[:16]}"


async def _replies(gateway: Gateway, pair: list[Record], chat: ChatRequest, salt: str) -> list[str]:
    asking = [asyncio.ensure_future(gateway.chat(record, chat, salt)) for record in pair]
    try:
        # Stripped, since some formatters' replies start with a space, which would give them away.
        return [reply.model_output.strip() for reply in await asyncio.gather(*asking)]
    except AuditionError as error:
        names = " and ".join(record.submission_id for record in pair)
        logger.warning("The battle of %s is void: %s", names, error)
        again = "Send it again; another pair may be drawn."
        if error.code == "overloaded":
            raise TransientError("overloaded", "A model is too busy to battle.", again) from None
        raise TransientError("battle_void", "A model failed to reply.", again) from None
    finally:
        for each in asking:
            each.cancel()
