"""The routes for keys and invites, which are an admin's."""

from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from audition.inputs.fields import validated
from audition.operations import invites, keys
from audition.operations.invites import InviteTerms
from audition.records.invites import Invite, NewInvite
from audition.records.keys import Key, NewKey
from audition.web.access import Admin, own_address
from audition.web.bodies import Fields, takes
from audition.web.endpoints import add_route, body_of
from audition.web.gateway import TheGateway

router = APIRouter(tags=["keys"])

_CreateKey: Any = body_of(keys.create_key)
_RevokeInvite: Any = body_of(invites.revoke_invite)


def create_key(request: Request, gateway: TheGateway, caller: Admin, fields: Fields) -> NewKey:
    body = validated(_CreateKey, fields)
    key = keys.create_key(gateway.context(caller.actor), body.name, body.role)
    return key.linked_to(own_address(request))


def list_keys(gateway: TheGateway, caller: Admin) -> list[Key]:
    return keys.list_keys(gateway.context(caller.actor))


async def revoke_key(gateway: TheGateway, caller: Admin, key_id: str) -> Key:
    key = await run_in_threadpool(keys.revoke_key, gateway.context(caller.actor), key_id)
    gateway.recent_keys.forget()
    return key


def create_invite(
    request: Request, gateway: TheGateway, caller: Admin, fields: Fields
) -> NewInvite:
    invite = invites.create_invite(gateway.context(caller.actor), validated(InviteTerms, fields))
    return invite.linked_to(own_address(request))


def list_invites(gateway: TheGateway, caller: Admin) -> list[Invite]:
    return invites.list_invites(gateway.context(caller.actor))


async def revoke_invite(
    gateway: TheGateway, caller: Admin, invite_id: str, fields: Fields
) -> Invite:
    context, void = gateway.context(caller.actor), validated(_RevokeInvite, fields).void
    invite = await run_in_threadpool(invites.revoke_invite, context, invite_id, void)
    gateway.outdate_standings(caller.cache_salt())
    return invite


add_route(router, keys.create_key, create_key, takes(_CreateKey))
add_route(router, keys.list_keys, list_keys, None)
add_route(router, keys.revoke_key, revoke_key, None)
add_route(router, invites.create_invite, create_invite, takes(InviteTerms))
add_route(router, invites.list_invites, list_invites, None)
add_route(router, invites.revoke_invite, revoke_invite, takes(_RevokeInvite))
