"""What only an admin sees: the installation's addresses and paths, and private repos' names."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from audition.base.home import Home
from audition.operations.context import Context
from audition.records import JudgedReply, Record
from audition.records.arena import Battle, Standing, Standings
from audition.records.submission import ListedSubmission
from audition.scoring.topic import shipped_endings
from audition.submission.location import display_name, is_on_hub

T = TypeVar("T")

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
    """Hide the addresses and paths in a JSON value's texts."""
    if isinstance(value, str):
        # The pattern ends a path at a space, which the home's may have.
        return _INTERNAL.sub(HIDDEN, value.replace(f"{home.root}/", "/home/"))
    if isinstance(value, list | tuple):
        return [scrubbed(item, home) for item in value]
    if isinstance(value, dict):
        return {k: v if k in _AS_WRITTEN else scrubbed(v, home) for k, v in value.items()}
    return value


def disclosed(result: T, context: Context) -> T:
    """An operation's result, as its actor may see it. An admin sees all of it."""
    return result if context.actor.is_admin else cast(T, _for_developer(result, context.home))


def _for_developer(data: Any, home: Home) -> Any:
    if isinstance(data, list):
        return [_for_developer(item, home) for item in data]
    if isinstance(data, JudgedReply):
        return _judged_for_developer(data)
    adapter = TypeAdapter(type(data))
    fields = scrubbed(adapter.dump_python(data, mode="json"), home)
    if isinstance(data, Record):
        fields |= {"endpoint": None, "artifact_uri": None, "reward_artifact_uri": None}
        for topic, score in data.scores.items():
            fields["scores"][topic]["lowest"] = list(map(_judged_for_developer, score.lowest))
        for name in ("model_repo", "reward_repo"):  # The operator may submit a folder for them.
            if location := fields["submission"][name]:
                fields["submission"][name] = _shown_repo(location)
    if isinstance(data, Record | ListedSubmission):
        fields["model_repo"] = _shown_repo(data.model_repo)
        if "reward_repo" in data.changed_settings:
            fields["changed_settings"]["reward_repo"] = _shown_repo(
                data.changed_settings["reward_repo"]
            )
    return adapter.validate_python(fields)


def _judged_for_developer(reply: JudgedReply) -> JudgedReply:
    """Hide all but the verdict on the operator's own conversations, which a model could learn."""
    if (reply.bot_name, reply.message) in shipped_endings():
        return reply
    # A reply, or the judge's reason, may quote it.
    return reply.model_copy(
        update=dict.fromkeys(("bot_name", "message", "reply", "reason"), HIDDEN)
    )


def public(
    standings: Iterable[Standing], aliases: Mapping[str, str], own: Collection[str]
) -> Standings:
    """The leaderboard for any key, without replies, the judge's address or others' settings."""
    return Standings(
        _public(each, aliases.get(each.submission_id), each.submission_id in own)
        for each in standings
    )


def revealed(battle: Battle, aliases: Mapping[str, str]) -> Battle:
    sides = {side: getattr(battle, side) for side in ("model_a", "model_b")}
    return battle.model_copy(update={side: aliases.get(m, m) for side, m in sides.items()})


def _public(standing: Standing, alias: str | None, is_own: bool) -> Standing:
    private = {"lowest": [], "judge": HIDDEN}
    scores = {topic: score.model_copy(update=private) for topic, score in standing.scores.items()}
    names = {"submission_id": alias, "model_name": alias} if alias else {}
    settings = dict(standing.changed_settings) if is_own else {}
    if "reward_repo" in settings and not is_on_hub(settings["reward_repo"]):
        settings["reward_repo"] = _hidden_folder(settings["reward_repo"])
    return standing.model_copy(update={"scores": scores, "changed_settings": settings, **names})


def _shown_repo(location: str) -> str:
    return location if is_on_hub(location) else _hidden_folder(location)


def _hidden_folder(location: str) -> str:
    return f"/{HIDDEN}/{display_name(location)}"
