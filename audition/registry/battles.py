"""Stores battles. A battle is two anonymous replies to one request, and takes one vote."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any, get_args

import sqlalchemy as sa

from audition.base.errors import RefusedError, TransientError
from audition.inputs.reply_style import pack_styles, style_of
from audition.prompting.chat import ChatRequest
from audition.records.arena import Battle, Winner
from audition.registry.database import Repository
from audition.registry.tables import battles, now, voided_voters, votes
from audition.registry.voters import Voters, forgotten_since, key_name

_PURGED_AT_ONCE = 5000
_READ_AT_ONCE = 200


class Battles(Repository):
    def open(
        self,
        *,
        key_id: str,
        user_id: str,
        request: ChatRequest,
        model_a: str,
        model_b: str,
        reply_a: str,
        reply_b: str,
        began: datetime | None = None,
    ) -> Battle:
        """Store a battle, unless its user has been forgotten since it `began`."""
        battle_id, pseudonym = secrets.token_hex(16), Voters(self._database).pseudonyms()
        with self._database.writing() as connection:
            voter = pseudonym(key_name(connection, key_id), user_id)
            if began and forgotten_since(connection)(voter, began):
                raise TransientError(
                    "battle_void", "A user was forgotten meanwhile.", "Send it again."
                )
            connection.execute(
                battles.insert().values(
                    id=battle_id,
                    created_at=now(),
                    key_id=key_id,
                    user_id=user_id,
                    model_a=model_a,
                    model_b=model_b,
                    request=request.model_dump(mode="json"),
                    replies=[reply_a, reply_b],
                )
            )
        return Battle(battle_id=battle_id, reply_a=reply_a, reply_b=reply_b)

    def vote(self, battle_id: str, winner: Winner, *, key_id: str) -> Battle:
        """Count the battle's one vote, and reveal its models."""
        if winner not in get_args(Winner):
            raise RefusedError("invalid_field", f"`winner` is {winner!r:.80}.", "Use a, b or tie.")
        pseudonym = Voters(self._database).pseudonyms()
        with self._database.writing() as connection:
            row = _own(connection, battle_id, key_id)
            if row.winner:
                raise RefusedError(
                    "already_voted",
                    f"Battle {battle_id} has its vote, which was {row.winner}.",
                    "Start another battle.",
                )
            last = sa.select(sa.func.coalesce(sa.func.max(votes.c.number), 0))
            connection.execute(
                votes.insert().values(
                    battle_id=battle_id,
                    timestamp=now(),
                    key_id=key_id,
                    model_a=row.model_a,
                    model_b=row.model_b,
                    winner=winner,
                    number=last.scalar_subquery() + 1,
                    voter=pseudonym(key_name(connection, key_id), row.user_id),
                    style=pack_styles(chain(*map(style_of, row.replies))),
                )
            )
        return _battle(row, winner)

    def get(self, battle_id: str, *, key_id: str) -> Battle:
        with self._database.reading() as connection:
            row = _own(connection, battle_id, key_id)
        return _battle(row, row.winner)

    def request(self, battle_id: str, *, key_id: str) -> ChatRequest:
        with self._database.reading() as connection:
            return ChatRequest.model_validate(_own(connection, battle_id, key_id).request)

    def decided(self) -> Iterator[tuple[dict[str, Any], str, str]]:
        """Yield the request, the winning reply and the losing one of each battle with a winner.

        Voided voters' are left out. They are read a few at a time, since on SQLite one long read
        would hold the voters up.
        """
        query = (
            sa.select(battles.c.id, battles.c.request, battles.c.replies, votes.c.winner)
            .join(votes, votes.c.battle_id == battles.c.id)
            .where(votes.c.winner != "tie", votes.c.voter.not_in(voided_voters.select()))
            .order_by(battles.c.id)
            .limit(_READ_AT_ONCE)
        )
        last = ""
        while rows := self._database.rows(query.where(battles.c.id > last)):
            for row in rows:
                chosen, rejected = row.replies if row.winner == "a" else reversed(row.replies)
                yield row.request, chosen, rejected
            last = rows[-1].id

    def count_before(self, moment: datetime) -> int:
        query = sa.select(sa.func.count()).where(battles.c.created_at < moment)
        return int(self._database.scalar(query))

    def purge(self, before: datetime) -> int:
        """Delete older battles, a few at a time so that voters get their turns. Votes stay."""
        old = sa.select(battles.c.id).where(battles.c.created_at < before).limit(_PURGED_AT_ONCE)
        purged = 0
        while self._database.first(old.limit(1)):
            purged += self._database.write(battles.delete().where(battles.c.id.in_(old)))
        return purged


def _own(connection: sa.Connection, battle_id: str, key_id: str) -> sa.Row[Any]:
    query = sa.select(battles, votes.c.winner).outerjoin(votes, votes.c.battle_id == battles.c.id)
    own = query.where(battles.c.id == battle_id, battles.c.key_id == key_id)
    if row := connection.execute(own).first():
        return row
    raise RefusedError(
        "battle_not_found",
        f"This key has no battle {battle_id!r:.80}, or it is past the retention period.",
        "Give its whole id, with the key that started it, or start another.",
    )


def _battle(row: sa.Row[Any], winner: Winner | None) -> Battle:
    reply_a, reply_b = row.replies
    revealed = {"model_a": row.model_a, "model_b": row.model_b, "winner": winner} if winner else {}
    return Battle(battle_id=row.id, reply_a=reply_a, reply_b=reply_b, **revealed)
