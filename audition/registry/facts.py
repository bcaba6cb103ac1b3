"""What is true of the installation as a whole."""

from typing import Literal

import sqlalchemy as sa

from audition.registry.database import Database
from audition.registry.tables import facts

Name = Literal["namespace", "grace_from"]
"""`namespace`: where its flows run, if that is on Kubernetes.
`grace_from`: when it was upgraded to a release that tears old models down."""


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
