"""The routes that tell an admin whether all is well, and what the schedule will do next."""

from fastapi import APIRouter

from audition.operations.arena import preview_auto_deactivate
from audition.operations.status import status
from audition.records.arena import Decision
from audition.records.status import InstallationStatus
from audition.web.access import Admin
from audition.web.endpoints import add_route
from audition.web.gateway import TheGateway

router = APIRouter(tags=["probes"])


def installation_status(gateway: TheGateway, caller: Admin) -> InstallationStatus:
    return status(gateway.context(caller.actor))


def next_decision(gateway: TheGateway, caller: Admin) -> Decision:
    return preview_auto_deactivate(gateway.context(caller.actor))


add_route(router, status, installation_status, None)
add_route(router, preview_auto_deactivate, next_decision, None)
