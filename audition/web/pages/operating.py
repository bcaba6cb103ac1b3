"""The operator's page. Each part loads by itself, so a slow or broken one holds up no other."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from audition.operations import arena, channels, invites, keys, reading, voters
from audition.operations.context import Context
from audition.operations.status import status
from audition.records import Status
from audition.web.access import Admin
from audition.web.gateway import TheGateway
from audition.web.pages.listing import Asked, ListQuery
from audition.web.rendering import page

router = APIRouter()

_ROWS = 15


class OperatorPart(NamedTuple):
    title: str
    seconds: int
    """How often an open page reads it again."""
    read: Callable[[Context, ListQuery], dict[str, Any]]


def _status(context: Context, _: ListQuery) -> dict[str, Any]:
    return {"status": status(context)}


def _services(context: Context, asked: ListQuery) -> dict[str, Any]:
    found = reading.services(context)
    return {
        "listing": asked.of(found, lambda s: " ".join([s.id, s.state, *s.submissions]), _ROWS),
        "gpus": sum(each.gpus for each in found if each.state == "running"),
    }


def _queue(context: Context, asked: ListQuery) -> dict[str, Any]:
    pending = reading.list_models(context, status=Status.PENDING)
    pending.sort(key=lambda each: each.queue_position or 0)
    return {"listing": asked.of(pending, lambda r: f"{r.submission_id} {r.developer_uid}", _ROWS)}


def _retirement(context: Context, asked: ListQuery) -> dict[str, Any]:
    decision = arena.preview_auto_deactivate(context)
    return {"decision": decision, "listing": asked.of(decision.rows(), " ".join, _ROWS)}


def _channels(context: Context, asked: ListQuery) -> dict[str, Any]:
    listing = asked.of(channels.list_channels(context), lambda c: f"{c.name} {c.in_words()}", 5)
    shown = [channels.show_channel(context, each.name) for each in listing.rows]
    return {"listing": listing, "channels": shown}


def _voters(context: Context, asked: ListQuery) -> dict[str, Any]:
    return {"listing": asked.of(voters.list_voters(context), lambda v: " ".join(v.row()), _ROWS)}


def _invites(context: Context, asked: ListQuery) -> dict[str, Any]:
    newest = invites.list_invites(context)[::-1]
    return {"listing": asked.of(newest, lambda each: f"{each.name} {each.state}", _ROWS)}


def _keys(context: Context, asked: ListQuery) -> dict[str, Any]:
    found = sorted(keys.list_keys(context), key=lambda k: (not k.revoked_at, k.created_at))[::-1]
    return {"listing": asked.of(found, lambda k: f"{k.name} {k.role} {k.key_id}", _ROWS)}


PARTS = {
    "status": OperatorPart("Status", 15, _status),
    "services": OperatorPart("Services", 5, _services),
    "queue": OperatorPart("GPU queue", 5, _queue),
    "retirement": OperatorPart("Next auto-deactivate", 120, _retirement),
    "channels": OperatorPart("Channels", 30, _channels),
    "voters": OperatorPart("Voters", 120, _voters),
    "invites": OperatorPart("Invites", 15, _invites),
    "keys": OperatorPart("Keys", 30, _keys),
}


@router.get("/operator")
async def operator(request: Request, caller: Admin) -> HTMLResponse:
    return page(request, "operator", shown=PARTS, is_whole=True)


@router.get("/operator/{part}")
def operator_part(
    request: Request, gateway: TheGateway, caller: Admin, part: str, asked: Asked
) -> HTMLResponse:
    if part not in PARTS:
        raise HTTPException(404)
    values = PARTS[part].read(gateway.context(caller.actor), asked)
    return page(request, "operator", shown={part: PARTS[part]}, is_whole=False, **values)
