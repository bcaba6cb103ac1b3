"""The sign-in page, and the way from there to each role's home page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from audition.records.keys import KeyRole
from audition.web.access import Person
from audition.web.gateway import TheGateway
from audition.web.rendering import page
from audition.web.sessions import has_been_guest, remembered_guest

router = APIRouter()

_HOMES = {KeyRole.VOTER: "/arena", KeyRole.DEVELOPER: "/submissions", KeyRole.ADMIN: "/operator"}


@router.get("/sign-in")
def sign_in(request: Request, gateway: TheGateway) -> HTMLResponse:
    guest = remembered_guest(request, gateway)
    return page(request, "sign_in", guest=guest, is_withdrawn=has_been_guest(request) and not guest)


@router.get("/home")
async def home(caller: Person) -> RedirectResponse:
    return RedirectResponse(_HOMES[caller.key.role], 303)
