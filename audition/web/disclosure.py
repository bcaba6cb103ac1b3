"""What only an admin sees: the installation's addresses and paths, and private repos' names."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from audition.base.home import Home
from audition.records import Data, JudgedReply, Record
from audition.records.arena import Battle, Standing, Standings
from audition.scoring.topic import shipped_endings
from audition.submission.location import display_name, is_on_hub

T = TypeVar("T", bound=Data)

HIDDEN = "[hidden]"

_REST = r"""[^\s'"`)\]]*(?<![.,:;])"""
_INTERNAL = re.compile(
    rf"""\b[a-z][a-z0-9+]{{0,30}}://(?!(?:huggingface|hf)\.co/){_REST}
    | (?<![\w./:<-])/[\w.-]+/{_REST}
    | \b\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d+)?\b
    | \b[\w.-]{{1,200}}\.svc\b{_REST}""",
    re.VERBOSE,
)
# The developer's own words.
_AS_WRITTEN = ("submission", "submission_id", "model_name", "developer_uid")


def scrubbed(value: Any, home: Home) -> Any:
    """JSON, without the addresses and paths in its text."""
    if isinstance(value, str):
        # The pattern ends a path at a space, which the home's may have.
        return _INTERNAL.sub(HIDDEN, value.replace(f"{home.root}/", "/home/"))
    if isinstance(value, list | tuple):
        return [scrubbed(item, home) for item in value]
    if isinstance(value, dict):
        return {k: v if k in _AS_WRITTEN else scrubbed(v, home) for k, v in value.items()}
    return value


def for_developer(data: T, home: Home) -> T:
    fields = scrubbed(data.to_dict(), home)
    if isinstance(data, Record):
        fields |= {"endpoint": None, "artifact_uri": None, "reward_artifact_uri": None}
        for topic, score in data.scores.items():
            fields["scores"][topic]["lowest"] = list(map(judged_for_developer, score.lowest))
        for name in ("model_repo", "reward_repo"):  # The operator may submit a folder for them.
            if not is_on_hub(location := fields["submission"][name] or ""):
                fields["submission"][name] = f"/{HIDDEN}/{display_name(location)}"
        fields["model_repo"] = fields["submission"]["model_repo"]
    return type(data).model_validate(fields)


def judged_for_developer(reply: JudgedReply) -> JudgedReply:
    """Only the verdict, if the conversation is the operator's own: a model could be taught it."""
    if (reply.bot_name, reply.message) in shipped_endings():
        return reply
    # A reply, or the judge's reason, may quote it.
    return reply.model_copy(
        update=dict.fromkeys(("bot_name", "message", "reply", "reason"), HIDDEN)
    )


def public(standings: Standings, aliases: Mapping[str, str]) -> Standings:
    """Every key sees the figures, but not the replies behind them, or where the judge runs."""
    return Standings(_public(each, aliases.get(each.submission_id)) for each in standings)


def revealed(battle: Battle, aliases: Mapping[str, str]) -> Battle:
    sides = {side: getattr(battle, side) for side in ("model_a", "model_b")}
    return battle.model_copy(update={side: aliases.get(m, m) for side, m in sides.items()})


def _public(standing: Standing, alias: str | None) -> Standing:
    private = {"lowest": [], "judge": HIDDEN}
    scores = {topic: score.model_copy(update=private) for topic, score in standing.scores.items()}
    names = {"submission_id": alias, "model_name": alias} if alias else {}
    return standing.model_copy(update={"scores": scores, **names})
