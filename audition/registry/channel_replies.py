"""Stores each member's try at each of a channel's requests, and the feedback on its replies."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from audition.base.errors import RefusedError
from audition.base.hashing import secret_digest
from audition.prompting.chat import ChatRequest
from audition.records.channels import Faults, FeedbackKind
from audition.registry.database import Repository, upsert
from audition.registry.tables import channel_replies as replies
from audition.registry.tables import channels, feedback
from audition.registry.voters import Voters, forgotten_since, key_name

_PURGED_AT_ONCE = 5000


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One member's try at one request: a reply, or the code of an error."""

    id: str
    channel: str
    submission_id: str
    began: datetime
    key_id: str
    user_id: str
    seconds: float | None = None
    error: str | None = None
    is_fault: bool = False
    """Whether the error counts towards a rollback."""
    request: ChatRequest | None = None
    text: str | None = None


class PastAttempt(NamedTuple):
    submission_id: str
    voter: int
    seconds: float | None
    error: str | None
    feedback: Collection[FeedbackKind]


class ChannelReplies(Repository):
    def add(self, attempts: Sequence[Attempt]) -> None:
        """Store the attempts, except those of a user or a channel that has been deleted since.

        A chat is stored only if its channel keeps chats now.
        """
        pseudonym = Voters(self._database).pseudonyms()
        with self._database.writing() as connection:
            known = {row.name: row for row in connection.execute(channels.select())}
            name_of, is_forgotten = (
                cache(partial(key_name, connection)),
                forgotten_since(connection),
            )
            rows = []
            for each in attempts:
                voter, channel = (
                    pseudonym(name_of(each.key_id), each.user_id),
                    known.get(each.channel),
                )
                if channel and not is_forgotten(voter, each.began):
                    rows.append(_row(each, voter, keeps_chat=channel.lineup["keep_chats"]))
            # A write whose answer was lost is sent again.
            ids = sa.select(replies.c.id).where(replies.c.id.in_(row["id"] for row in rows))
            stored = set(connection.scalars(ids))
            if new := [row for row in rows if row["id"] not in stored]:
                connection.execute(replies.insert(), new)

    def add_feedback(
        self, reply_id: str, kind: FeedbackKind, text: str | None, key_id: str
    ) -> bool:
        """Store feedback on this key's reply. Returns False if it had that kind already."""
        own = sa.select(replies.c.conversation).filter_by(id=reply_id, key_id=key_id, error=None)
        with self._database.writing() as connection:
            reply = connection.execute(own).first()
            if not reply:
                raise reply_not_found(reply_id)
            key = {"reply_id": reply_id, "kind": kind}
            is_new = not connection.execute(feedback.select().filter_by(**key)).first()
            is_kept = kind == "edit" and reply.conversation
            upsert(connection, feedback, **key, text=text if is_kept else None)
            return is_new

    def latest(self, channel: str, most: int) -> list[PastAttempt]:
        columns = replies.c["id", "created_at", "submission_id", "voter", "seconds", "error"]
        own = sa.select(*columns).filter_by(channel=channel)
        rows = self._database.rows(own.order_by(replies.c.created_at.desc()).limit(most))
        kinds = defaultdict(list)
        if rows:
            given = sa.select(*feedback.c["reply_id", "kind"]).join(replies)
            since = (replies.c.channel == channel) & (replies.c.created_at >= rows[-1].created_at)
            for each in self._database.rows(given.where(since)):
                kinds[each.reply_id].append(each.kind)
        return [
            PastAttempt(row.submission_id, row.voter, row.seconds, row.error, kinds.get(row.id, ()))
            for row in rows
        ]

    def faults(self, channel: str, champion: str, since: datetime) -> Faults:
        own = (replies.c.channel == channel) & (replies.c.submission_id == champion)
        own &= replies.c.created_at >= since
        requests = self._database.scalar(sa.select(sa.func.count()).where(own))
        ends = (sa.func.min(replies.c.created_at), sa.func.max(replies.c.created_at))
        query = sa.select(sa.func.count(), *ends).where(own, replies.c.is_fault)
        failed, first, last = list(self._database.rows(query)[0])
        seconds = round((last - first).total_seconds(), 1) if failed else 0
        return Faults(champion=champion, requests=requests, failed=failed, seconds=seconds)

    def counts_of(self, voters: Collection[int]) -> dict[int, int]:
        """Count the replies of those among these voters who have had any."""
        counts = sa.select(replies.c.voter, sa.func.count().label("total")).group_by("voter")
        theirs = counts.where(replies.c.voter.in_(voters), replies.c.error.is_(None))
        return {row.voter: row.total for row in self._database.rows(theirs)}

    def count_before(self, moment: datetime) -> int:
        query = sa.select(sa.func.count()).where(replies.c.created_at < moment)
        return int(self._database.scalar(query))

    def purge(self, before: datetime) -> None:
        """Delete older replies with their feedback, a few at a time."""
        old = sa.select(replies.c.id).where(replies.c.created_at < before).limit(_PURGED_AT_ONCE)
        while self._database.write(replies.delete().where(replies.c.id.in_(old))):
            pass


def reply_not_found(reply_id: str) -> RefusedError:
    return RefusedError(
        "reply_not_found",
        f"This key has had no reply {reply_id!r:.80} from a channel, or it is no longer kept.",
        "Give the whole `reply_id` (on OpenAI's routes, the `id`), with the key that got it.",
    )


def _row(attempt: Attempt, voter: int, *, keeps_chat: bool) -> dict[str, Any]:
    request = None
    if keeps_chat and attempt.request:
        request = attempt.request.model_dump(include=ChatRequest.model_fields.keys() - {"seed"})
    own = ("id", "channel", "submission_id", "key_id", "seconds", "error", "is_fault")
    return {name: getattr(attempt, name) for name in own} | {
        "created_at": attempt.began,
        "voter": voter,
        "request": request,
        "conversation": request and secret_digest(json.dumps([voter, request]))[:32],
        "text": request and attempt.text,
    }
