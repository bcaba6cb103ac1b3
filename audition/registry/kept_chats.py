"""Reads the chats that a channel has kept, to make preference pairs of."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from audition.records.channels import FeedbackKind
from audition.registry.database import Repository
from audition.registry.tables import channel_replies as replies
from audition.registry.tables import feedback, voided_voters

_READ_AT_ONCE = 500


@dataclass(frozen=True)
class KeptReply:
    voter: int
    created_at: datetime
    request: dict[str, Any]
    text: str
    feedback: Collection[FeedbackKind] = ()
    edit: str | None = None


class KeptChats(Repository):
    def disputed(self, channel: str, most: int) -> Iterator[list[KeptReply]]:
        """Yield all of a user's replies to one conversation, oldest first, for each of the latest
        conversations that had a retry or an edit. Voided voters' are left out.
        """
        own = (replies.c.channel == channel) & replies.c.voter.not_in(voided_voters.select())
        latest = (
            sa.select(replies.c.conversation, replies.c.voter)
            .join(feedback)
            .where(own, feedback.c.kind.in_(("retry", "edit")), replies.c.conversation.is_not(None))
            .group_by(replies.c.conversation, replies.c.voter)
            .order_by(sa.func.max(replies.c.created_at).desc())
        )
        # By voter, so that each read goes by that index and takes few voters' rows.
        found = sorted(self._database.rows(latest.limit(most)), key=lambda row: row.voter)
        for start in range(0, len(found), _READ_AT_ONCE):
            conversations, voters = zip(*found[start : start + _READ_AT_ONCE], strict=True)
            wanted = replies.c.voter.in_(set(voters)) & replies.c.conversation.in_(conversations)
            yield from self._conversations(wanted & (replies.c.channel == channel))

    def _conversations(self, wanted: sa.ColumnElement[bool]) -> Iterator[list[KeptReply]]:
        with self._database.reading() as connection:
            rows = connection.execute(replies.select().where(wanted).order_by("created_at")).all()
            given = connection.execute(feedback.select().join(replies).where(wanted)).all()
        texts, grouped = defaultdict[str, dict[Any, Any]](dict), defaultdict(list)
        for each in given:
            texts[each.reply_id][each.kind] = each.text
        for row in rows:
            said = texts[row.id]
            grouped[row.conversation].append(
                KeptReply(row.voter, row.created_at, row.request, row.text, said, said.get("edit"))
            )
        return iter(grouped.values())
