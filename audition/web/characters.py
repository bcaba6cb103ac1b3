"""The routes for characters, which are open to every person's key. No card is stored."""

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from audition.characters.character import Character
from audition.characters.reading import read_card
from audition.characters.refusals import MAX_CARD_BYTES, file_too_large
from audition.operations import characters
from audition.web.access import Person
from audition.web.edge import CARD_PATH, read_body
from audition.web.endpoints import add_route
from audition.web.gateway import TheGateway

router = APIRouter(tags=["characters"])

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def list_characters(gateway: TheGateway, caller: Person) -> list[Character]:
    return characters.list_characters(gateway.context(caller.actor))


add_route(router, characters.list_characters, list_characters, None)


@router.post(CARD_PATH, openapi_extra={"requestBody": {"content": _FILE, "required": True}})
async def read_character(request: Request, caller: Person) -> Character:
    """Read a character card. The body is the PNG or JSON file itself, of up to 16 MB."""
    # A browser keeps its connection, so it gets a refusal while it is still sending. A connection
    # that closes, as a proxy's may, would be reset over the unread bytes and lose the refusal.
    asks_to_close = "close" in request.headers.get("connection", "").lower()
    closes = asks_to_close or request.scope["http_version"] == "1.0"
    card = await read_body(request, MAX_CARD_BYTES, draining=closes)
    if card is None:
        raise file_too_large()
    return await run_in_threadpool(read_card, card)
