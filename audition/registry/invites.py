"""Invites and their guests. A guest is a voter's key that only a browser can use."""

import builtins
import secrets
from datetime import timedelta
from itertools import count
from typing import Any

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.base.hashing import secret_digest
from audition.records.invites import Invite, InviteState, NewInvite
from audition.records.keys import Key, KeyRole
from audition.registry.access_tables import api_keys, invites
from audition.registry.database import Repository
from audition.registry.keys import id_start
from audition.registry.tables import now

_GUESTS = sa.select(sa.func.count()).where(api_keys.c.invite_id == invites.c.invite_id)
_COUNTED = sa.select(invites, _GUESTS.scalar_subquery().label("guests"))
_ASK_AGAIN = "Ask the person who invited you for a new link."


class Invites(Repository):
    def create(self, name: str, max_guests: int, lifetime: timedelta) -> NewInvite:
        invite_id, created_at = secrets.token_hex(6), now()
        token = f"inv_{invite_id}_{secrets.token_hex(16)}"
        row = {
            "invite_id": invite_id,
            "name": name,
            "max_guests": max_guests,
            "created_at": created_at,
            "expires_at": created_at + lifetime,
        }
        self._database.write(invites.insert().values(**row, digest=secret_digest(token)))
        return NewInvite.model_validate({**row, "guests": 0, "state": "open", "token": token})

    def list(self) -> builtins.list[Invite]:
        return [
            _invite(row) for row in self._database.rows(_COUNTED.order_by(invites.c.created_at))
        ]

    def identify(self, token: str) -> Invite | None:
        row = self._database.first(_COUNTED.where(invites.c.digest == secret_digest(token)))
        return _invite(row) if row else None

    def admit(self, invite_id: str) -> tuple[Key, str]:
        """Give a place to a new guest. Returns their key, and the secret that they return with."""
        secret = secrets.token_hex(32)
        # Writers take turns, so the place and the name are still free when they are taken.
        with self._database.writing() as connection:
            invite = _read(connection, invite_id)
            if invite.state != "open":
                raise closed(invite)
            guest = Key(
                key_id=secrets.token_hex(6),
                name=_unused_name(connection, invite.name),
                role=KeyRole.VOTER,
                created_at=now(),
                invite_id=invite_id,
            )
            row = guest.model_dump() | {"digest": secret_digest(secret)}
            connection.execute(api_keys.insert().values(row))
        return guest, secret

    def revoke(self, invite_id: str) -> Invite:
        """Revoke an invite and its guests' keys, given its id, the start of that, or its link."""
        start = id_start(invite_id)
        found = [i.invite_id for i in self.list() if start and i.invite_id.startswith(start)]
        if not found:
            raise invite_not_found()
        if len(found) > 1:
            raise RefusedError(
                "ambiguous_invite", f"{start!r} could be {listed(found)}.", "Give the whole id."
            )
        with self._database.writing() as connection:
            for table in (invites, api_keys):
                in_force = table.update().filter_by(invite_id=found[0], revoked_at=None)
                connection.execute(in_force.values(revoked_at=now()))
            return _read(connection, found[0])

    def guest_names(self, invite_id: str) -> builtins.list[str]:
        query = sa.select(api_keys.c.name).filter_by(invite_id=invite_id)
        return [row.name for row in self._database.rows(query)]


def closed(invite: Invite) -> RefusedError:
    """Tell a guest why an invite that is not open does not let them in."""
    if invite.state == "revoked":
        return RefusedError("invite_revoked", "This invite has been withdrawn.", _ASK_AGAIN)
    fix = f"If you have used it before, open it in the same browser. {_ASK_AGAIN}"
    if invite.state == "expired":
        return RefusedError("invite_expired", "This invite has expired.", fix)
    return RefusedError("invite_full", "This invite has no places left.", fix)


def invite_not_found() -> RefusedError:
    return RefusedError(
        "invite_not_found",
        "There is no invite with that id.",
        "`audition invites list` shows the ids. Give one whole, or its first four characters or "
        "more.",
    )


def _read(connection: sa.Connection, invite_id: str) -> Invite:
    return _invite(connection.execute(_COUNTED.where(invites.c.invite_id == invite_id)).one())


def _invite(row: sa.Row[Any]) -> Invite:
    return Invite.model_validate({**row._asdict(), "state": _state(row)})


def _state(row: sa.Row[Any]) -> InviteState:
    if row.revoked_at:
        return "revoked"
    if row.expires_at <= now():
        return "expired"
    return "full" if row.guests >= row.max_guests else "open"


def _unused_name(connection: sa.Connection, invite_name: str) -> str:
    """Find a name that no key has had. Keys that share a name are one voter."""
    start = f"{invite_name}, guest "
    alike = sa.select(api_keys.c.name).where(api_keys.c.name.startswith(start, autoescape=True))
    taken = set(connection.scalars(alike))
    return next(name for number in count(1) if (name := f"{start}{number}") not in taken)
