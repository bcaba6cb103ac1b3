"""The leaderboard's page."""

from itertools import groupby

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from audition.operations.naming import names
from audition.records.arena import Standings
from audition.records.keys import KeyRole
from audition.web.access import Person
from audition.web.gateway import TheGateway
from audition.web.pages.listing import Asked
from audition.web.pages.scale import Scale
from audition.web.rendering import page
from audition.web.standings import head_to_head_for, standings_for

router = APIRouter()

_MOST_HEAD_TO_HEAD = 8


@router.get("/")
async def leaderboard(
    request: Request, gateway: TheGateway, caller: Person, asked: Asked, style_control: bool = False
) -> HTMLResponse:
    standings = await standings_for(gateway, caller, style_control)
    ranks = {
        each.submission_id: rank
        for _, group in groupby(standings, lambda each: each.group)
        for rank, each in enumerate(group, 1)
    }
    listing = asked.of(standings, lambda each: f"{each.submission_id} {each.model_name}")
    groups = [(n, list(rows)) for n, rows in groupby(listing.rows, lambda each: each.group)]
    rivals = [each for each in listing.rows if each.num_battles][:_MOST_HEAD_TO_HEAD]
    ids = [each.submission_id for each in rivals]
    meetings = await head_to_head_for(gateway, caller, ids) if len(ids) > 1 else []
    own = set[str]()
    if caller.acts_as(KeyRole.DEVELOPER):
        found = await run_in_threadpool(names, gateway.context(caller.actor))
        own = {each.submission_id for each in found}
    return await run_in_threadpool(
        page,
        request,
        "leaderboard",
        listing=listing,
        groups=[(number, rows, number and Scale.of(rows)) for number, rows in groups],
        ranks=ranks,
        rivals=rivals,
        meetings={(each.model_a, each.model_b): each for each in meetings},
        style_control=style_control,
        notes=standings.notes(),
        topics=Standings(listing.rows).topics(),
        battles=sum(each.num_battles for each in standings) // 2,
        linked=own,
    )
