"""The list of a developer's submissions, and each one's page."""

import json

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from audition.operations.naming import names
from audition.operations.reading import logs, timeline
from audition.records import Record, Status
from audition.records.plot import rating_plot
from audition.web.access import Developer, DevelopersContext, Owned
from audition.web.disclosure import disclosed
from audition.web.gateway import TheGateway
from audition.web.pages.listing import Asked
from audition.web.rendering import page
from audition.web.standings import rating_history_for

router = APIRouter()

_NEWEST_LOG_ENTRIES = 100


@router.get("/submissions")
async def submissions(
    request: Request,
    gateway: TheGateway,
    context: DevelopersContext,
    asked: Asked,
    status: str = "",
) -> HTMLResponse:
    """Newest first. Those that are torn down are listed only when `status` asks for them."""
    standings = {each.submission_id: each for each in await gateway.standings()}

    def render() -> HTMLResponse:
        own = names(context)[::-1]
        wanted = {status} if status else set(Status) - {Status.TORNDOWN}
        listing = asked.of(
            (each for each in own if status == "any" or each.status in wanted),
            lambda each: f"{each.submission_id} {each.model_name}",
        )
        found = context.registry.records.among([each.submission_id for each in listing.rows])
        return page(
            request,
            "submissions",
            listing=listing,
            records=disclosed([found[each.submission_id] for each in listing.rows], context),
            standings=standings,
            statuses=list(Status),
            has_any=bool(own),
        )

    return await run_in_threadpool(render)


@router.get("/submissions/{submission_id}")
async def submission(
    request: Request, gateway: TheGateway, context: DevelopersContext, record: Owned
) -> HTMLResponse:
    name = record.submission_id
    standing = next((s for s in await gateway.standings() if s.submission_id == name), None)

    def render() -> HTMLResponse:
        entries, shown = logs(context, name), disclosed(record, context)
        return page(
            request,
            "submission",
            record=shown,
            standing=standing,
            runs=disclosed(timeline(context, name), context)[::-1],
            settings=_settings(shown),
            log=disclosed(entries[-_NEWEST_LOG_ENTRIES:], context)[::-1],
            logged=len(entries),
        )

    return await run_in_threadpool(render)


@router.get("/submissions/{submission_id}/ratings")
async def ratings(
    request: Request, gateway: TheGateway, caller: Developer, record: Owned
) -> HTMLResponse:
    """The overview shows this too. It reads all of a model's votes, so it is read less often."""
    points = await rating_history_for(gateway, caller, record.submission_id)
    curve = tuple((p.timestamp, p.rating, p.rating_low, p.rating_high) for p in points)
    plot = await run_in_threadpool(rating_plot, curve) if len(curve) > 1 else None
    shown = disclosed(record, gateway.context(caller.actor))
    return page(request, "ratings", record=shown, points=points, plot=plot)


@router.get("/submissions/{submission_id}/log")
def log(request: Request, context: DevelopersContext, record: Owned, asked: Asked) -> HTMLResponse:
    # Hidden before the search, which could otherwise spell out what is hidden.
    entries = disclosed(logs(context, record.submission_id), context)[::-1]
    listing = asked.of(entries, lambda each: f"{each.level} {each.stage or ''} {each.message}", 500)
    return page(request, "log", record=disclosed(record, context), listing=listing)


def _settings(record: Record) -> dict[str, dict[str, str]]:
    """The submission's settings by section, as JSON, so that spaces and line breaks show."""
    sections: dict[str, dict[str, str]] = {"general": {}}
    for name, value in record.submission.model_dump(exclude_none=True).items():
        if name.startswith("reward_") and not record.submission.reward_repo:
            continue
        section, fields = (name, value) if isinstance(value, dict) else ("general", {name: value})
        written = {k: json.dumps(v, ensure_ascii=False) for k, v in fields.items()}
        sections.setdefault(section, {}).update(written)
    return sections
