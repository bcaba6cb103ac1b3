"""Stores channels. Each change is checked, made and added to the history in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from audition.base.errors import RefusedError
from audition.inputs.fields import nearest
from audition.records import Status
from audition.records.channels import ChangeKind, ChannelChange, Faults, Lead, Lineup
from audition.registry.database import Repository
from audition.registry.members import memberships, refuse_if_member
from audition.registry.submissions import existing
from audition.registry.tables import channel_changes, channel_replies, channels, now

_AT_ONCE = 200


@dataclass(frozen=True)
class StoredChannel:
    name: str
    lineup: Lineup
    created_at: datetime
    changed_at: datetime
    challengers: Mapping[str, Sequence[str]]
    """For each champion that it has had, the models that have challenged it, in order."""
    barred: Sequence[str]
    """The champions that were rolled back."""


@dataclass(frozen=True)
class NewLineup:
    """A change that is yet to be made."""

    lineup: Lineup
    kind: ChangeKind
    reason: str
    evidence: Lead | Faults | None = None


class Channels(Repository):
    def all(self) -> list[StoredChannel]:
        return list(map(_stored, self._database.rows(channels.select().order_by("name"))))

    def find(self, name: str) -> StoredChannel | None:
        with self._database.reading() as connection:
            return _found(connection, name)

    def get(self, name: str) -> StoredChannel:
        with self._database.reading() as connection:
            return _required(connection, name)

    def history(self, channel: StoredChannel) -> list[ChannelChange]:
        """Return its changes, oldest first, without those of a deleted channel of that name."""
        own = channel_changes.select().filter_by(channel=channel.name).order_by("id")
        rows = self._database.rows(own.where(channel_changes.c.timestamp >= channel.created_at))
        return [ChannelChange.model_validate(row._asdict()) for row in rows]

    def memberships(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return memberships(connection)

    def refuse_if_member(self, submission_id: str) -> None:
        with self._database.reading() as connection:
            refuse_if_member(connection, submission_id)

    def change(
        self, name: str, new: NewLineup, *, actor: str, seen: StoredChannel | None = None
    ) -> bool:
        """Create or change a channel. Returns False if it is so already, or is not as `seen`."""
        with self._database.writing() as connection:
            old = _found(connection, name)
            if seen and (not old or old.changed_at != seen.changed_at):
                return False
            if old and old.lineup == new.lineup:
                return False
            _refuse_unless_deployed(connection, new.lineup, old)
            at = now()
            values = {"lineup": new.lineup.to_dict(), "changed_at": at, "barred": _barred(old, new)}
            if old:
                connection.execute(channels.update().filter_by(name=name).values(values))
            else:
                fresh = {"name": name, "created_at": at, "challengers": {}}
                connection.execute(channels.insert().values(values | fresh))
            found = {
                "lineup": values["lineup"],
                "evidence": new.evidence and new.evidence.to_dict(),
            }
            _note(connection, name, new.kind, actor, new.reason, timestamp=at, **found)
            return True

    def delete(self, name: str, *, actor: str) -> None:
        """Delete a channel, with its replies, their feedback and the chats that it kept."""
        with self._database.writing() as connection:
            was = f"it was {_required(connection, name).lineup.in_words()}"
            connection.execute(channels.delete().filter_by(name=name))
            connection.execute(channel_replies.delete().filter_by(channel=name))
            _note(connection, name, "deleted", actor, was, timestamp=now())
        self._database.wipe_deleted_rows()

    def add_challengers(self, name: str, champion: str, ids: Sequence[str]) -> None:
        """Give the next places among a champion's challengers to those that have none."""
        with self._database.writing() as connection:
            if channel := _found(connection, name):
                line = list(dict.fromkeys([*channel.challengers.get(champion, ()), *ids]))
                own = channels.update().filter_by(name=name)
                connection.execute(own.values(challengers={**channel.challengers, champion: line}))

    def announce(self, send: Callable[[Sequence[sa.Row[Any]]], object]) -> None:
        """Send the unsent changes in order. One is sent twice only if a sender dies or two race."""
        unsent = channel_changes.select().filter_by(is_announced=False).order_by("id")
        while rows := self._database.rows(unsent.limit(_AT_ONCE)):
            send(rows)
            sent = channel_changes.update().where(channel_changes.c.id.in_(r.id for r in rows))
            self._database.write(sent.values(is_announced=True))


def channel_not_found(name: str, known: Sequence[str] = ()) -> RefusedError:
    guess = nearest(name[:100], known)
    return RefusedError(
        "channel_not_found",
        f"There is no channel {name!r:.100}.",
        f"Did you mean {guess}?" if guess else "`audition channel list` and /v1/models name them.",
    )


def _required(connection: sa.Connection, name: str) -> StoredChannel:
    if channel := _found(connection, name):
        return channel
    raise channel_not_found(name, connection.scalars(sa.select(channels.c.name)).all())


def _found(connection: sa.Connection, name: str) -> StoredChannel | None:
    row = connection.execute(channels.select().filter_by(name=name)).first()
    return _stored(row) if row else None


def _stored(row: sa.Row[Any]) -> StoredChannel:
    fields: dict[str, Any] = {**row._asdict(), "lineup": Lineup.model_validate(row.lineup)}
    return StoredChannel(**fields)


def _refuse_unless_deployed(
    connection: sa.Connection, lineup: Lineup, old: StoredChannel | None
) -> None:
    """Refuse a newcomer that is not deployed. One that is in the channel may stay."""
    for submission_id in lineup.submission_ids:
        status = existing(connection, submission_id).status
        if status != Status.DEPLOYED and not (old and submission_id in old.lineup.submission_ids):
            raise RefusedError(
                "wrong_status",
                f"{submission_id} is {status}, and only a deployed model can join a channel.",
                f"Choose another, or wait for it. `audition redeploy {submission_id}` brings back "
                "one that has stopped.",
            )


def _barred(old: StoredChannel | None, new: NewLineup) -> list[str]:
    """Bar a champion that is rolled back, until it is made the champion again."""
    barred = set(old.barred if old else ())
    if old and new.kind == "rolled_back":
        barred.add(old.lineup.champion)
    return sorted(barred - {new.lineup.champion})


def _note(
    connection: sa.Connection, name: str, kind: ChangeKind, actor: str, reason: str, **more: Any
) -> None:
    entry = {"channel": name, "kind": kind, "actor": actor, "reason": reason, **more}
    connection.execute(channel_changes.insert().values(**entry, is_announced=False))
