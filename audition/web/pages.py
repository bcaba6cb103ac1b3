"""The leaderboard, a submission's page and the arena. They change things through the routes."""

import json
from itertools import groupby

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from audition.operations.reading import list_models, logs
from audition.records import Record
from audition.records.keys import KeyRole
from audition.web.access import DevelopersContext, Owned, Person, Voter
from audition.web.disclosure import disclosed
from audition.web.gateway import TheGateway
from audition.web.rendering import page
from audition.web.scale import Scale
from audition.web.standings import standings_for

router = APIRouter(include_in_schema=False)

MAX_SUBMISSIONS, MAX_LOG_ENTRIES = 50, 1000


@router.get("/sign-in")
async def sign_in(request: Request) -> HTMLResponse:
    return page(request, "sign_in")


@router.get("/")
async def leaderboard(
    request: Request, gateway: TheGateway, caller: Person, style_control: bool = False
) -> HTMLResponse:
    standings, own = await standings_for(gateway, caller, style_control), list[Record]()
    if caller.acts_as(KeyRole.DEVELOPER):
        own = await run_in_threadpool(list_models, gateway.context(caller.actor))
    groups = [(n, list(rows)) for n, rows in groupby(standings, lambda each: each.group)]
    return await run_in_threadpool(
        page,
        request,
        "leaderboard",
        groups=[(number, rows, number and Scale.of(rows)) for number, rows in groups],
        style_control=style_control,
        notes=standings.notes(),
        topics=standings.topics(),
        battles=sum(each.num_battles for each in standings) // 2,
        linked={record.submission_id for record in own},
        newest=own[::-1][:MAX_SUBMISSIONS],
    )


@router.get("/arena")
async def arena(request: Request, caller: Voter) -> HTMLResponse:
    return page(request, "arena")


@router.get("/submissions/{submission_id}")
async def submission(
    request: Request, gateway: TheGateway, context: DevelopersContext, record: Owned
) -> HTMLResponse:
    entries = await run_in_threadpool(
        lambda: disclosed(logs(context, record.submission_id), context)
    )
    standings = await gateway.standings()
    record = disclosed(record, context)
    return await run_in_threadpool(
        page,
        request,
        "submission",
        record=record,
        standing=next((s for s in standings if s.submission_id == record.submission_id), None),
        settings=_settings(record),
        log=entries[-MAX_LOG_ENTRIES:],
        left_out=max(0, len(entries) - MAX_LOG_ENTRIES),
    )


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
