"""An evaluation's replies and verdicts, each saved as it arrives."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.records import JudgedReply
from audition.records.measurements import CLASSIFIER_TOPIC_OF
from audition.registry.database import Repository, upsert
from audition.registry.follow_ups import FollowUpLease, check_lease
from audition.registry.tables import replies, results


@dataclass(frozen=True)
class Saved:
    """A stored reply, with a hash of the judge and the method behind its verdict."""

    reply: JudgedReply
    judged_by: str | None = None


class Replies(Repository):
    def saved(self, submission_id: str, topic: str) -> dict[str, Saved]:
        """Return a topic's stored replies, by the hash of their conversation."""
        query = replies.select().filter_by(submission_id=submission_id, topic=topic)
        rows = self._database.rows(query)
        return {row.conversation: Saved(_reply(row), row.judged_by) for row in rows}

    def save(self, turn: FollowUpLease, conversation: str, saved: Saved) -> None:
        key = {"submission_id": turn.submission_id, "conversation": conversation}
        with self._database.writing() as connection:
            check_lease(connection, turn)
            upsert(connection, replies, **key, **saved.reply.to_dict(), judged_by=saved.judged_by)

    def forget(self, turn: FollowUpLease, topics: Collection[str]) -> None:
        """Delete these topics' replies and scores."""
        with self._database.writing() as connection:
            check_lease(connection, turn)
            own = replies.delete().filter_by(submission_id=turn.submission_id)
            connection.execute(own.where(replies.c.topic.in_(topics)))
            own = results.delete().filter_by(submission_id=turn.submission_id, field="scores")
            connection.execute(own.where(results.c.key.in_(topics)))

    def judged(self, submission_id: str, topic: str | None = None) -> list[JudgedReply]:
        """Return the replies by topic, the lowest rated first and those with no verdict last.

        A topic that only a classifier has judged is also found by its rubric topic's name.
        """
        query = replies.select().filter_by(submission_id=submission_id)
        order = (replies.c.topic, replies.c.rating.nulls_last(), replies.c.conversation)
        found = [_reply(row) for row in self._database.rows(query.order_by(*order))]
        topics = sorted({each.topic for each in found})
        if topic and topic not in topics and CLASSIFIER_TOPIC_OF.get(topic) in topics:
            topic = CLASSIFIER_TOPIC_OF[topic]
        if topic and found and topic not in topics:
            raise RefusedError(
                "topic_not_found",
                f"{submission_id} has no replies on the topic {topic!r:.80}.",
                f"Use one of {listed(topics)}.",
            )
        return [each for each in found if topic in (None, each.topic)]


def _reply(row: sa.Row[Any]) -> JudgedReply:
    return JudgedReply.model_validate(row._asdict())
