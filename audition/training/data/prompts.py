"""Reads a row's prompt as turns, under whichever field names the row has it."""

from collections.abc import Mapping
from typing import Any

from audition.training.data.row_fields import Fields, checked_text, first_name, is_blank, tidied
from audition.training.data.transcripts import refuse_rendered, transcript_turns
from audition.training.data.turns import (
    Turn,
    holds_turns,
    read_turns,
    refuse_tools_and_media,
    trimmed,
)

# In the order in which they are joined, where a row has several.
_JOINED = ("instruction", "prompt", "question", "query", "problem", "input", "inputs", "context")
PROMPTS = (*_JOINED, "user", "human")


def prompt_turns(fields: Fields) -> list[Turn] | None:
    """Return the turns of the row's prompt, or None if it has no prompt."""
    name = first_name(fields, PROMPTS)
    if not name:
        return None
    if holds_turns(fields[name]):
        return _listed(fields[name], name)
    text = checked_text(fields[name], f"`{name}`")
    # A bare `prompt` may be empty on purpose, as for a greeting. An empty `input` asks nothing.
    if not text.strip() and name != "prompt":
        return None
    if turns := transcript_turns(text):
        return turns if turns[-1].text else turns[:-1]
    refuse_rendered(text, name)
    for other in _JOINED:
        if other != name and not is_blank(fields.get(other)):
            more = _passages(fields[other], other)
            # Beside an instruction, `prompt` is often the whole row in Alpaca's template.
            is_rendering = other == "prompt" and text.strip() in more
            is_repeated = more in text and len(more.split()) > 1 and name != "instruction"
            if not (is_rendering or is_repeated or more == text):
                text = f"{text}\n{more}"
    return [Turn("user", text)]


def joined(prompt: list[Turn], more: list[Turn]) -> list[Turn]:
    """Join a prompt and the turns after it, which may first repeat all of it, or its end."""
    system = [turn for turn in (*prompt, *more) if turn.role == "system"]
    prompt, more = ([turn for turn in turns if turn.role != "system"] for turns in (prompt, more))
    given, said = trimmed(prompt), trimmed(more)
    at = next(n for n in range(len(given) + 1) if given[n:] == said[: len(given) - n])
    # A question that another follows is that one in other words.
    is_reworded = at == len(prompt) and [t.role for t in (*prompt[-1:], *more[:1])] == ["user"] * 2
    return [*system, *([] if is_reworded else prompt[:at]), *more]


def _listed(value: Any, name: str) -> list[Turn]:
    # OpenAI's pairs hold a whole request.
    request = tidied(value) if isinstance(value, Mapping) else {}
    if "messages" in request:
        refuse_tools_and_media(request, f" in `{name}`")
        value = request["messages"]
    return read_turns(value, name)


def _passages(value: Any, name: str) -> str:
    passages = value if isinstance(value, list) else [value]
    return "\n".join(checked_text(passage, f"`{name}`") for passage in passages)
