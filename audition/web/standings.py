"""The routes of the leaderboard and the ratings, which are served from the gateway's cached fit."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from audition.arena.head_to_head import asked_for, chosen, pairs
from audition.operations.ratings import history_in
from audition.records.arena import Standing, Standings
from audition.records.keys import KeyRole
from audition.records.ratings import HeadToHead, RatingPoint
from audition.web.access import Caller, Developer, Person
from audition.web.boards import Board
from audition.web.gateway import Gateway, TheGateway

router = APIRouter(tags=["arena"])


@router.get("/leaderboard")
async def leaderboard(
    gateway: TheGateway, caller: Person, style_control: bool = False, with_replies: bool = True
) -> list[Standing]:
    """List every rated or deployed model, best first. Only admins get each score's replies."""
    board = await gateway.board(caller.cache_salt(), style_control)
    if with_replies and caller.is_admin:
        return await run_in_threadpool(board.with_replies, gateway.registry)
    return _seen(board, caller)


@router.get("/leaderboard.csv", response_class=Response)
async def leaderboard_csv(
    gateway: TheGateway, caller: Person, style_control: bool = False
) -> Response:
    """Get the leaderboard as CSV, for a spreadsheet."""
    standings = await standings_for(gateway, caller, style_control)
    # With the mark, a spreadsheet reads the names as UTF-8.
    text = (await run_in_threadpool(standings.csv)).encode("utf-8-sig", "replace")
    headers = {"Content-Disposition": 'attachment; filename="leaderboard.csv"'}
    return Response(text, headers=headers, media_type="text/csv")


@router.get("/leaderboard/head-to-head")
async def head_to_head(
    gateway: TheGateway, caller: Person, ids: Annotated[list[str], Query(default_factory=list)]
) -> list[HeadToHead]:
    """Get the results of each ordered pair of up to 16 models, or of the top 8."""
    return await head_to_head_for(gateway, caller, ids)


@router.get("/models/{submission_id}/ratings")
async def rating_history(
    gateway: TheGateway, caller: Developer, submission_id: str
) -> list[RatingPoint]:
    """Get a model's rating at up to 30 moments, oldest first."""
    return await rating_history_for(gateway, caller, submission_id)


async def standings_for(gateway: Gateway, caller: Caller, style_control: bool) -> Standings:
    board = await gateway.board(caller.cache_salt(), style_control)
    return Standings(_seen(board, caller))


async def head_to_head_for(
    gateway: Gateway, caller: Caller, ids: Sequence[str]
) -> list[HeadToHead]:
    """Take and give the names on the caller's leaderboard. A hidden id is as unknown as any."""
    ids = asked_for(ids)
    board = await gateway.board(caller.cache_salt())
    rows = zip(_seen(board, caller), board.whole, strict=True)
    return pairs(board.fit, chosen({seen.submission_id: row for seen, row in rows}, ids))


async def rating_history_for(
    gateway: Gateway, caller: Caller, submission_id: str
) -> list[RatingPoint]:
    """Do as the operation `rating_history` does, from the cached fit."""
    context = gateway.context(caller.actor)
    record = await run_in_threadpool(context.record, submission_id)
    board = await gateway.board(caller.cache_salt())
    return await run_in_threadpool(history_in, board.fit, context, record.submission_id)


def aliases_for(gateway: Gateway, caller: Caller) -> dict[str, str]:
    """Return the names that this caller gets in place of private repos'."""
    owner = caller.key.name if caller.acts_as(KeyRole.DEVELOPER) else None
    return {} if caller.is_admin else gateway.registry.records.aliases(unless_of=owner)


def _seen(board: Board, caller: Caller) -> list[Standing]:
    if caller.is_admin:
        return board.whole
    return board.seen_by(caller.key.name if caller.acts_as(KeyRole.DEVELOPER) else None)
