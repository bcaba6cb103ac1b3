"""What is true of the installation as a whole."""

import hashlib
import hmac
import os
import secrets
from typing import Literal

import sqlalchemy as sa

from audition.base.naming import Purpose
from audition.registry.database import Database
from audition.registry.tables import facts

Name = Literal["namespace", "grace_from", "installation", "service_key", "announced"]
"""`namespace`: where its flows run, if that is on Kubernetes.
`grace_from`: when it was upgraded to a release that tears old models down.
`installation`: a random id, for its label.
`service_key`: a random key, from which each service's secret is made.
`announced`: the last status change that was sent as an event."""


class Facts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: Name) -> str | None:
        """Also of a registry that has not been migrated, or created, yet."""
        if self._database.revision() is None:
            return None
        with self._database.reading() as connection:
            value = connection.scalar(sa.select(facts.c.value).where(facts.c.name == name))
        return str(value) if value else None

    def set(self, name: Name, value: str) -> None:
        with self._database.writing() as connection:
            connection.execute(facts.delete().where(facts.c.name == name))
            connection.execute(facts.insert().values(name=name, value=value))

    def label(self, *, create: bool = True) -> str | None:
        """What marks this installation's builds and services. None until it has made one.

        It depends on where the registry is, too. A copy of it, as for a staging system, must not
        take the original's later builds for leftovers of its own.
        """
        if not (own := self._random("installation") if create else self.get("installation")):
            return None
        url = self._database.url
        name = os.path.realpath(url.database or "") if self._database.is_file else url.database
        return hashlib.sha256(repr((own, url.host, url.port, name)).encode()).hexdigest()[:8]

    def service_secret(self, submission_id: str, purpose: Purpose) -> str:
        """The last part of a service's endpoint. It is the same after a redeploy."""
        key, subject = self._random("service_key"), f"{submission_id} {purpose}"
        return f"svc_{hmac.new(key.encode(), subject.encode(), 'sha256').hexdigest()[:40]}"

    def _random(self, name: Name) -> str:
        """A random fact, made by whoever first asks for it."""
        if value := self.get(name):
            return value
        with self._database.writing() as connection:
            value = connection.scalar(sa.select(facts.c.value).where(facts.c.name == name))
            if not value:
                value = secrets.token_hex(16)
                connection.execute(facts.insert().values(name=name, value=value))
        return str(value)
