"""API keys and browsers' sessions. Only their hashes are stored."""

import builtins
import re
import secrets
from datetime import timedelta

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.base.hashing import secret_digest
from audition.records.keys import Key, KeyRole, NewKey
from audition.registry.access_tables import api_keys, sessions
from audition.registry.database import Repository
from audition.registry.tables import now

_ID_START = re.compile(r"(?:.*#\w+=)?(?:aud_|inv_)?([0-9a-f]{4,12})(?:_.*)?")
_IS_GUEST = api_keys.c.invite_id.is_not(None)
_IN_FORCE = api_keys.select().where(api_keys.c.revoked_at.is_(None))


class Keys(Repository):
    def create(self, name: str, role: str) -> NewKey:
        name, role = checked_owner(name, role)
        key_id = secrets.token_hex(6)
        secret = f"aud_{key_id}_{secrets.token_hex(32)}"
        fields = {"key_id": key_id, "name": name, "role": role, "created_at": now()}
        with self._database.writing() as connection:
            if connection.execute(api_keys.select().where(_IS_GUEST).filter_by(name=name)).first():
                raise RefusedError(
                    "invalid_field",
                    f"{name!r:.80} is a guest's name, and keys that share a name are one voter.",
                    "Give the key another name.",
                )
            connection.execute(api_keys.insert().values(**fields, digest=secret_digest(secret)))
        return NewKey.model_validate({**fields, "key": secret})

    def list(self) -> builtins.list[Key]:
        """List the keys that are not guests'."""
        rows = self._database.rows(api_keys.select().where(~_IS_GUEST).order_by("created_at"))
        return [Key.model_validate(row._asdict()) for row in rows]

    def revoke(self, key_id: str) -> Key:
        """Revoke a key and end its sessions, given its id, the start of that, or the key."""
        start = id_start(key_id)
        found = [key.key_id for key in self.list() if start and key.key_id.startswith(start)]
        if not found:
            raise key_not_found()
        if len(found) > 1:
            raise RefusedError(
                "ambiguous_key", f"{start!r} could be {listed(found)}.", "Give the whole id."
            )
        this = api_keys.c.key_id == found[0]
        in_force = api_keys.update().where(this, api_keys.c.revoked_at.is_(None))
        self._database.write(in_force.values(revoked_at=now()))
        key = self._first(api_keys.select().where(this))
        assert key
        return key

    def identify(self, secret: str) -> Key | None:
        # A guest's secret is no API key, with which they could name any number of users.
        return self._first(_IN_FORCE.where(~_IS_GUEST).filter_by(digest=secret_digest(secret)))

    def of_guest(self, secret: str) -> Key | None:
        return self._first(_IN_FORCE.where(_IS_GUEST).filter_by(digest=secret_digest(secret)))

    def open_session(self, key: Key, lifetime: timedelta) -> str:
        token = secrets.token_hex(32)
        row = {"digest": secret_digest(token), "key_id": key.key_id, "expires_at": now() + lifetime}
        with self._database.writing() as connection:
            connection.execute(sessions.delete().where(sessions.c.expires_at < now()))
            connection.execute(sessions.insert().values(row))
        return token

    def of_session(self, token: str) -> Key | None:
        current = (sessions.c.digest == secret_digest(token)) & (sessions.c.expires_at > now())
        return self._first(_IN_FORCE.join(sessions).where(current))

    def close_session(self, token: str) -> None:
        self._database.write(sessions.delete().filter_by(digest=secret_digest(token)))

    def _first(self, query: sa.Select[*tuple[object, ...]]) -> Key | None:
        row = self._database.first(query)
        return Key.model_validate(row._asdict()) if row else None


def id_start(text: str) -> str | None:
    """Return the id, or the start of one, in a text that may be a whole key, token or link."""
    match = _ID_START.fullmatch(text.strip())
    return match[1] if match else None


def checked_owner(name: str, role: str) -> tuple[str, KeyRole]:
    """Return a new key's name and role in their stored form, or refuse them."""
    if role.lower() not in list(KeyRole):
        raise RefusedError(
            "invalid_field", f"{role!r:.80} is not a role.", f"Use one of {', '.join(KeyRole)}."
        )
    name = name.strip()
    # A submission reads the text "None" as a field that is left out.
    if not name.isprintable() or name in ("", "None") or len(name) > 200:
        raise RefusedError(
            "invalid_field",
            f"{name!r:.80} cannot be a key's name.",
            "Give its holder's name, on one line of up to 200 characters.",
        )
    return name, KeyRole(role.lower())


def key_not_found() -> RefusedError:
    return RefusedError(
        "key_not_found",
        "There is no key with that id.",
        "`audition keys list` shows the ids. Give one whole, or its first four characters or more.",
    )
