"""Reads a list of turns in any published spelling, each as a role, a text and a loss mark."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from audition.inputs.row_files import RowError
from audition.prompting.chat import system_aside
from audition.prompting.thinking import THINK
from audition.training.data.loss_marks import asks_to_be_learnt, turn_mark
from audition.training.data.row_fields import (
    Fields,
    checked_list,
    checked_text,
    first_name,
    is_blank,
    tidied,
)

Speaker = Literal["system", "user", "bot"]

THOUGHTS = ("reasoning_content", "reasoning", "thinking", "thought")

_ROLES: dict[str, Speaker] = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model", "chatgpt", "ai", "bing", "bard"), "bot"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_ROLE_FIELDS = ("role", "from", "speaker")
_CONTENT_FIELDS = ("content", "value", "text")
_EXCHANGE_FIELDS: dict[str, Speaker] = {**_ROLES, "input": "user", "output": "bot"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_TOOLS = ("tools", "functions", "tool_calls", "function_call", "function_calls")
_TOOL_ROLE = re.compile(r"tool|function|observation|ipython")
_MEDIA = ("image", "images", "image_url", "video", "videos", "audio", "audios")
_LEAVE_OUT = "Remove such rows, or set `skip_bad_rows: true`."
_NO_TOOLS = f"Audition's models chat, and call no tools. {_LEAVE_OUT}"
_ONLY_TEXT = f"Audition trains on text only. {_LEAVE_OUT}"
_ONLY_THE_BOT = "Only the bot's turns can be learnt. Remove the mark, or swap the roles."
_TURN_AS_TEXT = re.compile(
    rf"""\s*\[\s*\{{(?=.*['"](role|from)['"]:\s*['"]({"|".join(_ROLES)})['"])"""
    r"""(?=.*['"](content|value)['"]:).*\}\s*\]\s*$""",
    re.DOTALL | re.IGNORECASE,
)
_OWN_THOUGHT = re.compile(rf"\s*{THINK.opener}.*?{THINK.closer}", re.DOTALL)


@dataclass(frozen=True)
class Turn:
    role: Speaker
    text: str
    mark: bool | None = None
    """Whether it is to be learnt. None if the data does not say."""


def trimmed(turns: list[Turn]) -> list[tuple[Speaker, str]]:
    """Return each turn's role and stripped text, by which copies of turns are compared."""
    return [(turn.role, turn.text.strip()) for turn in turns]


def holds_turns(value: Any) -> bool:
    """Tell whether a field holds turns rather than plain text, also as the text of a cell."""
    if isinstance(value, str):
        return bool(_TURN_AS_TEXT.match(value))
    return isinstance(value, list | Mapping)


def read_turns(value: Any, name: str) -> list[Turn]:
    items = [value] if isinstance(value, Mapping) else checked_list(value, name)
    if all(isinstance(item, str) for item in items):
        return [
            Turn("bot" if n % 2 else "user", checked_text(item, f"turn {n + 1} of `{name}`"))
            for n, item in enumerate(items)
        ]
    turns = [t for n, item in enumerate(items, 1) for t in _item(item, f"turn {n} of `{name}`")]
    if {turn.mark for turn in turns if turn.role == "user"} >= {True, False}:
        raise RowError(f"marks some of the user's turns in `{name}` to be learnt", _ONLY_THE_BOT)
    # In the memory, a later instruction would stand before replies that never followed it.
    first_reply = next((at for at, turn in enumerate(turns) if turn.role == "bot"), len(turns))
    return [
        Turn("user", system_aside(turn.text))
        if turn.role == "system" and first_reply < at < len(turns) - 1
        else turn
        for at, turn in enumerate(turns)
    ]


def refuse_tools_and_media(fields: Fields, where: str = "") -> None:
    for names, fix in ((_TOOLS, _NO_TOOLS), (_MEDIA, _ONLY_TEXT)):
        for name in names:
            if name in fields and not is_blank(fields[name]):
                raise RowError(f"has `{name}`{where}", fix)


def with_thought(thought: str, reply: str) -> str:
    """Join a thought and its reply with `<think>`, which the encoder respells for the model."""
    thought = thought.strip().removeprefix(THINK.opener).removesuffix(THINK.closer).strip()
    if not thought:
        return reply
    if own := _OWN_THOUGHT.match(reply):
        reply = reply[own.end() :]
    return f"{THINK.opener}\n{thought}\n{THINK.closer}\n\n{reply.lstrip()}" if reply.strip() else ""


def plain_text(content: Any, where: str) -> str:
    """Return content as one text. It may be a list of parts, if all of them are text."""
    return "".join(text for _, text, _ in _parts(content, where))


def _item(item: Any, where: str) -> list[Turn]:
    """Read a turn, or an exchange: [asked, answered], or {"human": …, "assistant": …}."""
    if isinstance(item, str):
        raise RowError(f"has plain text at {where}, beside turns that are not", "Use one form.")
    if isinstance(item, list | tuple) and len(item) == 2:
        item = {"user": item[0], "bot": item[1]}
    if not isinstance(item, Mapping):
        raise RowError(f"has {item!r:.40} as {where}", "Write each turn as text, or as an object.")
    fields = tidied(item)
    refuse_tools_and_media(fields, f" in {where}")
    names = {_EXCHANGE_FIELDS[name]: name for name in fields if name in _EXCHANGE_FIELDS}
    if first_name(fields, _ROLE_FIELDS) or not names.keys() >= {"user", "bot"}:
        return [_turn(_role(fields, where), fields, where)]
    roles: tuple[Speaker, ...] = ("system", "user")
    asked = [Turn(r, plain_text(fields[names[r]], where)) for r in roles if r in names]
    return [*asked, _turn("bot", {**fields, "content": fields[names["bot"]]}, where)]


def _role(fields: Fields, where: str) -> Speaker:
    given = fields.get(first_name(fields, _ROLE_FIELDS) or "")
    spelt = str(given).strip().lower()
    if spelt in _ROLES:
        return _ROLES[spelt]
    raise RowError(
        f"has no `role` in {where}" if given is None else f"has the role {given!r:.40} in {where}",
        _NO_TOOLS
        if _TOOL_ROLE.match(spelt)
        else "Use system, user and assistant, or ShareGPT's human and gpt.",
    )


def _turn(role: Speaker, fields: Fields, where: str) -> Turn:
    if fields.get("channel", "final") not in ("final", ""):
        raise RowError(
            f"has the channel {fields['channel']!r:.40} in {where}",
            "Give a thought as `thinking`, in the turn of its reply.",
        )
    mark = turn_mark(fields, where)
    parts = _parts(fields.get(first_name(fields, _CONTENT_FIELDS) or ""), where)
    if name := first_name(fields, (name for name in THOUGHTS if _is_text(fields.get(name)))):
        parts += [(True, text, part) for _, text, part in _parts(fields[name], where)]
    if role != "bot" and any(map(asks_to_be_learnt, [fields, *(part for *_, part in parts)])):
        raise RowError(f"marks {where} to be learnt, which is the {role}'s", _ONLY_THE_BOT)
    own = [turn_mark(part, where) for _, text, part in parts if text.strip()]
    marks = {mark if each is None else each for each in own} or {mark}
    if False in marks and len(marks) > 1:
        raise RowError(
            f"marks only a part of {where} to be learnt",
            "Audition learns a reply whole or not at all. Give its parts one mark.",
        )
    text = "".join(text for is_thought, text, _ in parts if not is_thought)
    if role == "bot":
        text = with_thought("".join(text for is_thought, text, _ in parts if is_thought), text)
    return Turn(role, text, True if True in marks else marks.pop())


def _is_text(value: Any) -> bool:
    return isinstance(value, str | list)


def _parts(content: Any, where: str) -> list[tuple[bool, str, Fields]]:
    """Split content into parts, each as (whether it is a thought, its text, its fields)."""
    if not isinstance(content, list):
        return [(False, checked_text(content, where), {})]
    parts = []
    for item in content:
        part = tidied(item) if isinstance(item, Mapping) else {"text": item}
        kind = str(part.get("type", "text")).lower()
        if kind not in (*_TEXT_PARTS, *THOUGHTS):
            fix = _NO_TOOLS if _TOOL_ROLE.match(kind) else _ONLY_TEXT
            raise RowError(f"has a part of the type {kind!r:.40} in {where}", fix)
        value = part.get(first_name(part, (kind, "text", "value", "content")) or "")
        # Mistral's thoughts are lists of parts themselves.
        text = plain_text(value, where) if kind in THOUGHTS else checked_text(value, where)
        parts.append((kind in THOUGHTS, text, part))
    return parts
