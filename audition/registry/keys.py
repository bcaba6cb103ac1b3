"""API keys and browsers' sessions. Only their hashes are stored."""

import builtins
import hashlib
import secrets
from datetime import timedelta

import sqlalchemy as sa

from audition.base.errors import RefusedError
from audition.records.keys import Key, KeyRole, NewKey
from audition.registry.database import Database
from audition.registry.key_tables import api_keys, sessions
from audition.registry.tables import now

_PREFIX = "aud_"
_IN_FORCE = api_keys.select().where(api_keys.c.revoked_at.is_(None))


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, role: str) -> NewKey:
        name, role = checked_owner(name, role)
        key_id = secrets.token_hex(6)
        secret = f"{_PREFIX}{key_id}_{secrets.token_hex(32)}"
        fields = {"key_id": key_id, "name": name, "role": role, "created_at": now()}
        with self._database.writing() as connection:
            connection.execute(api_keys.insert().values(**fields, digest=digest(secret)))
        return NewKey.model_validate({**fields, "key": secret})

    def list(self) -> builtins.list[Key]:
        with self._database.reading() as connection:
            rows = connection.execute(api_keys.select().order_by(api_keys.c.created_at))
            return [Key.model_validate(row._asdict()) for row in rows]

    def revoke(self, key_id: str) -> Key:
        """Ends its sessions too. The key itself, as found where it leaked, serves as its id."""
        this = api_keys.c.key_id == key_id.strip().removeprefix(_PREFIX).partition("_")[0]
        with self._database.writing() as connection:
            in_force = api_keys.update().where(this, api_keys.c.revoked_at.is_(None))
            connection.execute(in_force.values(revoked_at=now()))
            if not (row := connection.execute(api_keys.select().where(this)).first()):
                raise key_not_found()
            return Key.model_validate(row._asdict())

    def identify(self, secret: str) -> Key | None:
        return self._first(_IN_FORCE.where(api_keys.c.digest == digest(secret)))

    def open_session(self, key: Key, lifetime: timedelta) -> str:
        token = secrets.token_hex(32)
        row = {"digest": digest(token), "key_id": key.key_id, "expires_at": now() + lifetime}
        with self._database.writing() as connection:
            connection.execute(sessions.delete().where(sessions.c.expires_at < now()))
            connection.execute(sessions.insert().values(row))
        return token

    def of_session(self, token: str) -> Key | None:
        current = (sessions.c.digest == digest(token)) & (sessions.c.expires_at > now())
        return self._first(_IN_FORCE.join(sessions).where(current))

    def close_session(self, token: str) -> None:
        with self._database.writing() as connection:
            connection.execute(sessions.delete().where(sessions.c.digest == digest(token)))

    def _first(self, query: sa.Select[*tuple[object, ...]]) -> Key | None:
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return Key.model_validate(row._asdict()) if row else None


def checked_owner(name: str, role: str) -> tuple[str, KeyRole]:
    if role.lower() not in list(KeyRole):
        raise RefusedError(
            "invalid_field", f"{role!r:.80} is not a role.", f"Use one of {', '.join(KeyRole)}."
        )
    # A submission reads the text "None" as a field that is left out.
    if not (name := name.strip()).isprintable() or name in ("", "None") or len(name) > 200:
        raise RefusedError(
            "invalid_field",
            f"{name!r:.80} cannot be a key's name.",
            "Give its holder's name, on one line of up to 200 characters.",
        )
    return name, KeyRole(role.lower())


def key_not_found() -> RefusedError:
    return RefusedError(
        "key_not_found", "There is no key with that id.", "`audition keys list` shows the ids."
    )


def digest(secret: str) -> str:
    # No salt and no stretching: 256 random bits cannot be guessed, however fast the hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
