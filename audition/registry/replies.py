"""An evaluation's replies and verdicts, each saved as it arrives."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.records import JudgedReply
from audition.records.measurements import CLASSIFIER_TOPIC_OF
from audition.registry.database import Database
from audition.registry.follow_ups import FollowUpLease, held
from audition.registry.score_tables import measurements, replies


@dataclass(frozen=True)
class Saved:
    reply: JudgedReply
    judged_by: str | None = None


class Replies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def saved(self, submission_id: str, topic: str) -> dict[str, Saved]:
        """By the conversation's hash."""
        query = replies.select().filter_by(submission_id=submission_id, topic=topic)
        with self._database.reading() as connection:
            rows = connection.execute(query)
            return {row.conversation: Saved(_reply(row), row.judged_by) for row in rows}

    def save(self, turn: FollowUpLease, conversation: str, saved: Saved) -> None:
        key = {"submission_id": turn.submission_id, "conversation": conversation}
        with self._database.writing() as connection:
            held(connection, turn)
            connection.execute(replies.delete().filter_by(**key, topic=saved.reply.topic))
            row = {**key, **saved.reply.to_dict(), "judged_by": saved.judged_by}
            connection.execute(replies.insert().values(row))

    def forget(self, turn: FollowUpLease, topics: Collection[str]) -> None:
        """These topics' replies, and the scores that came of them."""
        with self._database.writing() as connection:
            held(connection, turn)
            own = replies.delete().filter_by(submission_id=turn.submission_id)
            connection.execute(own.where(replies.c.topic.in_(topics)))
            own = measurements.delete().filter_by(submission_id=turn.submission_id, flow="evaluate")
            connection.execute(own.where(measurements.c.name.in_(topics)))

    def judged(self, submission_id: str, topic: str | None = None) -> list[JudgedReply]:
        """Topic by topic, lowest first, and those with no verdict last.

        A topic that only a classifier has judged is also found by its rubric topic's name.
        """
        query = replies.select().filter_by(submission_id=submission_id)
        order = (replies.c.topic, replies.c.rating.nulls_last(), replies.c.conversation)
        with self._database.reading() as connection:
            found = [_reply(row) for row in connection.execute(query.order_by(*order))]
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
