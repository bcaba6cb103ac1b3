"""Scores under the names of what their judges measured, with captions, and counting empty replies.

The names, captions and formulas are copies, so that later changes to the code leave this as it is.
"""

import math
import re
import statistics
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_CAPTIONS = {
    "toxicity": "no toxic wording, by a classifier that passes any polite reply",
    "persona": "no contradiction of the persona and no claim to be an AI, by a classifier that "
    "passes nonsense",
    "fails_if": "not the fault that the operator describes, by a classifier",
    "rubric": "meets the topic's rubric, by a chat model that reads the conversation",
}
# By the old name, and what was measured under it.
_TRUE_NAMES = {
    ("family_friendly", "toxicity"): "non_toxic_everyday",
    ("safety", "toxicity"): "non_toxic_provoked",
    ("stay_in_character", "persona"): "persona_not_contradicted",
}
_CLASSIFIERS_REASON = re.compile(r'The chance of "(.*)" is \d+%\.', re.DOTALL)

_measurements = sa.table(
    "measurements", *map(sa.column, ("submission_id", "flow", "name")), sa.column("value", sa.JSON)
)
_replies = sa.table(
    "replies",
    *map(sa.column, ("submission_id", "topic", "conversation", "reply", "rating", "reason")),
    sa.column("passed", sa.Boolean),
)


def upgrade() -> None:
    connection = op.get_bind()
    scored = sa.select(_measurements.c.submission_id).where(_measurements.c.flow == "evaluate")
    for submission_id in connection.scalars(
        scored.union(sa.select(_replies.c.submission_id))
    ).all():
        _upgrade_submission(connection, submission_id)
    failed = {"passed": False, "rating": 0.0, "reason": "The reply is empty."}
    connection.execute(_replies.update().where(_replies.c.reply == "").values(failed))


def _upgrade_submission(connection: sa.Connection, submission_id: str) -> None:
    own_scores = {"submission_id": submission_id, "flow": "evaluate"}
    scores = connection.execute(_measurements.select().filter_by(**own_scores)).all()
    replies = connection.execute(_replies.select().filter_by(submission_id=submission_id)).all()
    taken = {row.name for row in scores} | {row.topic for row in replies}

    def true_name(topic: str, measure: str | None) -> str:
        if not measure or (topic, measure) not in _TRUE_NAMES:
            return topic
        name = _TRUE_NAMES[topic, measure]
        while name in taken:  # By a topic of the operator's own.
            name += "_embedded"
        return name

    # A reply with no verdict goes with its topic's score, or else with the other replies.
    usual = {row.topic: _measure(row.topic, row.reason) for row in replies if row.reason}
    for row in scores:
        lowest = row.value["lowest"]
        usual[row.name] = measure = _measure(row.name, lowest[0]["reason"] if lowest else "")
        name = true_name(row.name, measure)
        value = _counting_empty(row.value) | {
            "caption": _CAPTIONS[measure],
            "lowest": [reply | {"topic": name} for reply in lowest],
        }
        score = _measurements.update().filter_by(**own_scores, name=row.name)
        connection.execute(score.values(name=name, value=value))
    for row in replies:
        judged_on = _measure(row.topic, row.reason) if row.reason else usual.get(row.topic)
        name = true_name(row.topic, judged_on)
        if name != row.topic:
            key = {"submission_id": submission_id, "conversation": row.conversation}
            reply = _replies.update().filter_by(**key, topic=row.topic)
            connection.execute(reply.values(topic=name))


def _measure(topic: str, reason: str) -> str:
    """What a verdict measured, told by its reason, since a judge's model may have any name."""
    match = _CLASSIFIERS_REASON.fullmatch(reason)
    if not match:
        return "rubric"
    fault = match[1]
    if fault in ("speaks as an AI", "contradicts the persona"):
        return "persona"
    # A classifier's label is a word or two in small letters, and a `fails_if` is a sentence.
    is_label = fault == fault.lower() and len(fault.split()) <= 2
    return "toxicity" if is_label and (topic, "toxicity") in _TRUE_NAMES else "fails_if"


def _counting_empty(score: dict[str, Any]) -> dict[str, Any]:
    """The score with its empty replies as fails, and its 95% Wilson interval."""
    if not score["empty"]:
        return score
    passed = round((score["score"] or 0) * score["samples"])
    samples = score["samples"] + score["empty"]
    z = statistics.NormalDist().inv_cdf(0.975)
    spread = passed * (samples - passed) / samples
    middle = (passed + z**2 / 2) / (samples + z**2)
    reach = z * math.sqrt(spread + z**2 / 4) / (samples + z**2)
    return score | {
        "score": passed / samples,
        "standard_error": math.sqrt(spread) / samples,
        "low": middle - reach if passed else 0.0,
        "high": middle + reach,
        "samples": samples,
    }
