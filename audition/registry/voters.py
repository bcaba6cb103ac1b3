"""Voters' pseudonyms, and which of them are voided or forgotten."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from enum import IntEnum
from functools import partial

import sqlalchemy as sa

from audition.registry.access_tables import api_keys
from audition.registry.database import Repository, upsert
from audition.registry.facts import Facts
from audition.registry.tables import (
    battles,
    channel_replies,
    facts,
    now,
    voided_voters,
    votes,
)
from audition.registry.vote_sums import end_edition, start_edition
from audition.registry.votes import store_owned

NO_KEY = ""
"""In place of a key's name and id: for imported votes, and battles that the operator opens here."""

FIRST_PSEUDONYM = 1 << 62

# A chat that is under way must not be stored once its user is forgotten. So the time is kept, but
# only for the user's lot: one of so few that it identifies nobody.
_LOTS = 256

_SHOWN = re.compile("voter-([4-7][0-9a-f]{15})")


class Nameless(IntEnum):
    """What a vote holds in place of a pseudonym."""

    IMPORTED = 0
    """Its file named no voter."""
    EARLIER = 1
    """It was cast here, before votes kept their voters."""
    FORGOTTEN = 2
    """It counts for nothing, and stays only so that importing its file again adds nothing."""


def shown(voter: int) -> str:
    """Write a pseudonym as users see it. A spreadsheet will not take it for a number."""
    return f"voter-{voter:x}"


def parsed(text: str) -> int | None:
    """Read a pseudonym that `shown` wrote, or return None if the text is not one."""
    match = _SHOWN.fullmatch(text)
    return int(match[1], 16) if match else None


def key_name(connection: sa.Connection, key_id: str) -> str:
    return connection.scalar(sa.select(api_keys.c.name).filter_by(key_id=key_id)) or NO_KEY


def forgotten_since(connection: sa.Connection) -> Callable[[int, datetime], bool]:
    """Return a test of whether a voter, or another of their lot, was forgotten since a moment."""
    times = _times_forgotten(connection)
    return lambda voter, moment: times.get(str(voter % _LOTS), 0) >= moment.timestamp()


class Voters(Repository):
    def pseudonyms(self) -> Callable[[str, str], int]:
        """Return the function from a key's name and a user's id to the user's pseudonym."""
        return partial(_pseudonym, Facts(self._database).voter_key())

    def key_names(self, guest: str) -> list[str]:
        """Return the name of every key that there has been, but of the guests only `guest`.

        There can be very many guests, and the only user's id under a guest's key is its name.
        """
        wanted = api_keys.c.invite_id.is_(None) | (api_keys.c.name == guest)
        query = sa.select(api_keys.c.name).where(wanted).distinct()
        return [row.name for row in self._database.rows(query)]

    def voided(self) -> list[int]:
        return [row.voter for row in self._database.rows(voided_voters.select())]

    def set_voided(self, voters: Collection[int], *, voided: bool) -> None:
        with self._database.writing() as connection:
            connection.execute(voided_voters.delete().where(voided_voters.c.voter.in_(voters)))
            if voided:
                connection.execute(voided_voters.insert(), [{"voter": each} for each in voters])
            start_edition(connection)

    def forget(
        self, voters: Collection[int], owned: Mapping[int, bytes], *, edition: int
    ) -> tuple[int, int] | None:
        """Delete these voters' votes, battles and replies, and store imports' `owned` votes.

        Returns the numbers of votes and battles deleted, or None if the `edition` is over.
        """
        pseudonym = self.pseudonyms()
        with self._database.writing() as connection:
            if not end_edition(connection, edition):
                return None
            # Read in this transaction, or a battle stored just before it would be missed.
            users = _users(connection, pseudonym, voters)
            theirs = sa.tuple_(battles.c.key_id, battles.c.user_id).in_(users)
            in_their_battles = votes.c.battle_id.in_(sa.select(battles.c.id).where(theirs))
            cast = connection.execute(
                votes.delete().where(votes.c.voter.in_(voters) | in_their_battles)
            ).rowcount
            opened = connection.execute(battles.delete().where(theirs)).rowcount
            for table in (channel_replies, voided_voters):
                connection.execute(table.delete().where(table.c.voter.in_(voters)))
            lots = {str(voter % _LOTS): now().timestamp() for voter in voters}
            times = json.dumps(_times_forgotten(connection) | lots)
            upsert(connection, facts, name="forgotten", value=times)
            store_owned(connection, owned)
        self._database.wipe_deleted_rows()
        return cast, opened


def _users(
    connection: sa.Connection, pseudonym: Callable[[str, str], int], voters: Collection[int]
) -> list[tuple[str, str]]:
    """Return the key's id and the user's id under which these voters have battles."""
    keyed = battles.outerjoin(api_keys, api_keys.c.key_id == battles.c.key_id)
    users = sa.select(*battles.c["key_id", "user_id"], api_keys.c.name).select_from(keyed)
    return [
        (row.key_id, row.user_id)
        for row in connection.execute(users.distinct())
        if pseudonym(row.name or NO_KEY, row.user_id) in voters
    ]


def _times_forgotten(connection: sa.Connection) -> dict[str, float]:
    stored = connection.scalar(sa.select(facts.c.value).filter_by(name="forgotten"))
    return dict(json.loads(stored or "{}"))


def _pseudonym(secret: bytes, key_name: str, user_id: str) -> int:
    # A key's name is one printable line, so no two pairs give the same text.
    text = f"{key_name}\n{user_id}".encode(errors="surrogatepass")
    digest = hashlib.blake2b(text, key=secret, digest_size=8).digest()
    return FIRST_PSEUDONYM + int.from_bytes(digest) % FIRST_PSEUDONYM
