"""The leaderboard's routes, which are open to every person's key and are served from a cache."""

from fastapi import APIRouter, Response
from starlette.concurrency import run_in_threadpool

from audition.records.arena import Standing, Standings
from audition.records.keys import KeyRole
from audition.web.access import Caller, Person
from audition.web.disclosure import public
from audition.web.gateway import Gateway, TheGateway

router = APIRouter(tags=["arena"])


@router.get("/leaderboard")
async def leaderboard(
    gateway: TheGateway, caller: Person, style_control: bool = False
) -> list[Standing]:
    """List every rated or deployed model, best first."""
    return await standings_for(gateway, caller, style_control)


@router.get("/leaderboard.csv", response_class=Response)
async def leaderboard_csv(
    gateway: TheGateway, caller: Person, style_control: bool = False
) -> Response:
    """Get the leaderboard as CSV, for a spreadsheet."""
    standings = await standings_for(gateway, caller, style_control)
    # With the mark, a spreadsheet reads the names as UTF-8.
    text = standings.csv().encode("utf-8-sig", "replace")
    headers = {"Content-Disposition": 'attachment; filename="leaderboard.csv"'}
    return Response(text, headers=headers, media_type="text/csv")


async def standings_for(gateway: Gateway, caller: Caller, style_control: bool) -> Standings:
    standings = await gateway.standings(style_control)
    if caller.is_admin:
        return standings
    own = set[str]()
    if caller.acts_as(KeyRole.DEVELOPER):
        names = await run_in_threadpool(gateway.registry.records.names, caller.key.name)
        own = {each.submission_id for each in names}
    return public(standings, await run_in_threadpool(aliases_for, gateway, caller), own)


def aliases_for(gateway: Gateway, caller: Caller) -> dict[str, str]:
    """Return the names that this caller gets in place of private repos'."""
    owner = caller.key.name if caller.acts_as(KeyRole.DEVELOPER) else None
    return {} if caller.is_admin else gateway.registry.records.aliases(unless_of=owner)
