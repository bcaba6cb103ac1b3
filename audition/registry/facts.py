"""Named values that belong to the installation as a whole."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable
from typing import Literal

import sqlalchemy as sa

from audition.base.naming import Purpose
from audition.registry.database import Repository, upsert
from audition.registry.tables import facts

Name = Literal[
    "namespace",
    "installation",
    "service_key",
    "voter_key",
    "forgotten",
    "announced",
    "reconciled",
    "voters_seen",
    "shut_out",
]
"""`namespace`: where its flows run, if that is on Kubernetes.
`installation`: a random id, for its label.
`service_key`: a random key, from which each endpoint's secret is made.
`voter_key`: a random key, from which each voter's pseudonym is made.
`forgotten`: when users were last forgotten, as `voters.py` keeps it.
`announced`: the last status change that was sent as an event.
`reconciled`: when `reconcile` last ran without a failure, in Unix seconds.
`voters_seen`: when a battle was last asked for while a model was parked, in Unix seconds.
`shut_out`: the services that are waited for, and cannot fit beside the pinned models."""


class Facts(Repository):
    def get(self, name: Name) -> str | None:
        """Return the fact, or None. The registry need not be migrated, or even exist."""
        if self._database.revision() is None:
            return None
        return self._database.scalar(_value(name)) or None

    def set(self, name: Name, value: str) -> None:
        with self._database.writing() as connection:
            upsert(connection, facts, name=name, value=value)

    def label(self, *, create: bool = True) -> str | None:
        """Return the mark on this installation's builds and services, or None if it has none.

        It depends on where the registry is, too. A copy of it, as for a staging system, must not
        take the original's later builds for leftovers of its own.
        """
        own = self._random("installation") if create else self.get("installation")
        if not own:
            return None
        return hashlib.sha256(repr((own, *self._database.place)).encode()).hexdigest()[:8]

    def endpoint_secrets(self, ids: Iterable[str], purpose: Purpose) -> dict[str, str]:
        """Return the last part of each submission's endpoint. It is the same after a redeploy."""
        key = self._random("service_key").encode()
        digests = {id_: hmac.new(key, f"{id_} {purpose}".encode(), "sha256") for id_ in ids}
        return {id_: f"svc_{digest.hexdigest()[:40]}" for id_, digest in digests.items()}

    def voter_key(self) -> bytes:
        return bytes.fromhex(self._random("voter_key"))

    def _random(self, name: Name) -> str:
        """Return a random fact, which is made by whoever first asks for it."""
        if value := self.get(name):
            return value
        with self._database.writing() as connection:
            value = connection.scalar(_value(name))
            if not value:
                value = secrets.token_hex(16)
                connection.execute(facts.insert().values(name=name, value=value))
        return str(value)


def _value(name: Name) -> sa.Select[str]:
    return sa.select(facts.c.value).filter_by(name=name)
