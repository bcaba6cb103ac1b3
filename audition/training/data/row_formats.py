"""Reads a row in any published format (ShareGPT, Alpaca, OpenAI …) as a dialogue or a pair."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from os.path import commonprefix
from typing import Any

from audition.base.errors import RefusedError, listed
from audition.inputs.fields import validated
from audition.inputs.row_files import RowError
from audition.prompting.chat import ChatRequest
from audition.prompting.thinking import THINK
from audition.training.data.loss_marks import is_ruled_out
from audition.training.data.prompts import PROMPTS, joined, prompt_turns
from audition.training.data.row_fields import (
    FORMATS_FIX,
    Fields,
    checked_list,
    checked_text,
    first_name,
    is_blank,
    tidied,
)
from audition.training.data.transcripts import refuse_rendered, transcript_turns
from audition.training.data.turns import (
    THOUGHTS,
    Turn,
    holds_turns,
    plain_text,
    read_turns,
    refuse_tools_and_media,
    trimmed,
    with_thought,
)
from audition.training.settings import Objective

_DIALOGUES = ("messages", "conversations", "conversation", "data", "dialog", "dialogue", "chat")
_COMPLETIONS = (
    *("completion", "output", "response", "solution", "answer"),
    *("target", "targets", "generation", "assistant"),
)
_CHOSEN = ("chosen", "preferred_output", "chosen_response", "chosen_messages")
_REJECTED = ("rejected", "non_preferred_output", "rejected_response", "rejected_messages")
_MEMORIES = ("memory", "system", "system_prompt", "system_message")
# Nemotron's rows say `reasoning: "on"`.
_SWITCHES = ("on", "off", "true", "false", "low", "medium", "high")

COLUMNS = [
    *map(frozenset, product(PROMPTS, _COMPLETIONS)),
    *map(frozenset, product(_CHOSEN, _REJECTED)),
    *(frozenset([name]) for name in ("messages", "conversations", "conversation", "chat_history")),
    frozenset(["id", "data"]),
]
"""A table's header names one of these sets."""


@dataclass(frozen=True)
class Dialogue:
    """A conversation to learn from, as the chat request that a service would be sent."""

    request: ChatRequest
    learnt: tuple[int, ...]
    """The places in its history of the replies that the loss covers."""

    @classmethod
    def of(cls, request: ChatRequest) -> "Dialogue":
        """Make a dialogue in which all the bot's replies are learnt."""
        turns = enumerate(request.chat_history)
        spoken = (at for at, m in turns if m.sender == request.bot_name and _replies(m.message))
        return cls(request, tuple(spoken))


@dataclass(frozen=True)
class Pair:
    request: ChatRequest
    chosen: str
    rejected: str


def parse_row(row: Any, objective: Objective) -> Dialogue | Pair | None:
    """Read a row as a dialogue for `sft`, and else as a pair. None means it teaches nothing."""
    if isinstance(row, RowError):
        raise row
    if not isinstance(row, Mapping):
        raise RowError("is not an object with fields", FORMATS_FIX)
    fields = tidied(row)
    is_pair = any(fields.get(name, "") != "" for name in (*_CHOSEN, *_REJECTED))
    if objective != "sft" and not first_name(fields, (*_CHOSEN, *_REJECTED)):
        raise RowError(
            f"has no `chosen` and `rejected`, only {listed(fields) or 'blanks'}",
            f"`{objective}` learns from preference pairs. For dialogues, use `sft`.",
        )
    if is_ruled_out(fields, is_pair=is_pair):
        return None
    refuse_tools_and_media(fields)
    if is_pair and "prompt" in row and not first_name(fields, PROMPTS):
        _refuse_lost_prompt(fields)
    if objective != "sft":
        pair = _pair(fields)
        return pair if pair and pair.chosen.strip() != pair.rejected.strip() else None
    dialogue = _chosen_dialogue(fields) if is_pair else _dialogue(fields)
    return dialogue if dialogue and dialogue.learnt else None


def _replies(text: str) -> bool:
    return bool(text.strip()) and not _is_cut_thought(text)


def _is_cut_thought(text: str) -> bool:
    return text.lstrip().startswith(THINK.opener) and THINK.closer not in text


def _dialogue(fields: Fields) -> Dialogue | None:
    if "chat_history" in fields:
        return Dialogue.of(_own_request(fields))
    turns = _dialogue_turns(fields)
    if turns is None and first_name(fields, _CHOSEN):
        return None
    if turns is None:
        raise RowError(f"holds no dialogue, only {listed(fields) or 'blanks'}", FORMATS_FIX)
    spoken = enumerate(turn for turn in turns if turn.role != "system")
    learnt = (
        at for at, t in spoken if t.role == "bot" and t.mark is not False and _replies(t.text)
    )
    return Dialogue(_request(turns, fields), tuple(learnt))


def _dialogue_turns(fields: Fields) -> list[Turn] | None:
    """Read a list of turns, or a prompt and a completion, of which only the latter is learnt."""
    turns, name = _listed_turns(fields), first_name(fields, _COMPLETIONS)
    if not name or (turns and turns[-1].role == "bot"):
        return turns
    prompt = turns or prompt_turns(fields)
    if prompt is None:
        return None
    whole = joined(prompt, _completion(fields, name))
    systems = sum(turn.role == "system" for turn in whole)
    given = systems + sum(turn.role != "system" for turn in prompt)
    context = [replace(turn, mark=False) for turn in whole[:given]]
    # LLaMA-Factory, which defines `history`, learns its replies.
    return [*([] if turns else _history(fields)), *context, *whole[given:]]


def _listed_turns(fields: Fields) -> list[Turn] | None:
    names = [name for name in _DIALOGUES if name in fields]
    for name in names:
        value = fields[name]
        if isinstance(value, list) or str(value).lstrip().startswith("["):
            return read_turns(value, name)
    # Beside a reply, a field such as `data` may be anything.
    if names and not first_name(fields, (*_COMPLETIONS, *_CHOSEN)):
        return [] if fields[names[0]] == "" else read_turns(fields[names[0]], names[0])
    return None


def _history(fields: Fields) -> list[Turn]:
    return [] if is_blank(fields.get("history")) else read_turns(fields["history"], "history")


def _completion(fields: Fields, name: str) -> list[Turn]:
    value = fields[name]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        if len(value) > 1:
            raise RowError(
                f"has {len(value)} replies in `{name}`",
                "Keep the one to learn, or give two as `chosen` and `rejected`.",
            )
        value = "".join(value)
    # The answer to a plain prompt may itself be the JSON of a dialogue.
    is_prompt_plain = not any(holds_turns(fields.get(n)) for n in (*PROMPTS, *_DIALOGUES))
    if holds_turns(value) and not (isinstance(value, str) and is_prompt_plain):
        return read_turns(value, name)
    text = checked_text(value, f"`{name}`")
    refuse_rendered(text, name)
    thoughts = (checked_text(fields[n], f"`{n}`") for n in THOUGHTS if type(fields.get(n)) is str)
    thought = next((t for t in thoughts if t.strip().lower() not in ("", *_SWITCHES)), "")
    return [Turn("bot", with_thought(thought, text))]


def _chosen_dialogue(fields: Fields) -> Dialogue | None:
    pair = _pair(fields)
    if not pair or not pair.chosen.strip():
        return None
    request = pair.request
    return Dialogue(
        request.followed_by(request.bot_name, pair.chosen), (len(request.chat_history),)
    )


def _pair(fields: Fields) -> Pair | None:
    """Read a pair. Returns None if its chosen reply is masked, or a thought was cut off."""
    (*before, chosen), (*other, rejected) = _chosen_side(fields), _side(fields, _REJECTED)
    is_reply_alone = not other and not first_name(fields, _CHOSEN)
    if trimmed(before) != trimmed(other) and not is_reply_alone:
        raise RowError(
            "has `chosen` and `rejected` that differ before their last turn",
            "Let them differ only in the bot's last reply.",
        )
    if chosen.mark is False or any(_is_cut_thought(turn.text) for turn in (chosen, rejected)):
        return None
    if "chat_history" in fields:
        return Pair(_own_request(fields), chosen.text, rejected.text)
    prompt = fields.get("prompt")
    if isinstance(prompt, Mapping) and not {"role", "messages"} & {*prompt}:
        return Pair(_given_request(prompt), chosen.text, rejected.text)
    turns = _pair_prompt(fields, before, chosen)
    if turns is None:
        return _split_pair(chosen.text, rejected.text, fields)
    return Pair(_request(turns, fields), chosen.text, rejected.text)


def _chosen_side(fields: Fields) -> list[Turn]:
    # ms-swift gives a whole dialogue, and then only the reply that was rejected.
    if not first_name(fields, _CHOSEN):
        turns = _dialogue_turns(fields)
        if turns and turns[-1].role == "bot":
            return turns
    return _side(fields, _CHOSEN)


def _side(fields: Fields, names: tuple[str, ...]) -> list[Turn]:
    """Read one of a pair's replies, after any turns of the prompt that it repeats."""
    name = first_name(fields, names)
    if not name:
        raise RowError(f"has no `{names[0]}`", FORMATS_FIX)
    turns = (
        read_turns(fields[name], name) if holds_turns(fields[name]) else _text_side(fields, name)
    )
    if not turns or turns[-1].role != "bot":
        raise RowError(f"has a `{name}` that does not end with the bot's turn", "Add the reply.")
    return turns


def _text_side(fields: Fields, name: str) -> list[Turn]:
    text = checked_text(fields[name], f"`{name}`")
    if turns := transcript_turns(text):
        return turns
    refuse_rendered(text, name)
    return [Turn("bot", text)]


def _pair_prompt(fields: Fields, repeated: list[Turn], chosen: Turn) -> list[Turn] | None:
    """Read a pair's prompt from its own fields, the turns that the replies repeat, or both."""
    name = first_name(fields, PROMPTS)
    # Beside whole conversations, a plain prompt is only one of their turns, or a title.
    if any(turn.role == "user" for turn in repeated) and not (name and holds_turns(fields[name])):
        return repeated
    if "prompt" in fields:
        fields = {name: value for name, value in fields.items() if name != "instruction"}
    elif turns := _listed_turns(fields):
        return joined(turns[:-1] if trimmed(turns[-1:]) == trimmed([chosen]) else turns, repeated)
    prompt = prompt_turns(fields)
    if prompt is None:
        return repeated or None
    return joined([*_history(fields), *prompt], repeated)


def _refuse_lost_prompt(fields: Fields) -> None:
    """Refuse a null prompt, which would else be made from the words that start both replies."""
    has_turns = "chat_history" in fields or _listed_turns(fields)
    if not has_turns and len(_chosen_side(fields)) == 1:
        raise RowError("has no `prompt`", "Add it.")


def _split_pair(chosen: str, rejected: str, fields: Fields) -> Pair:
    """Split two texts into the prompt that both start with and their replies, as trl does."""
    shared = commonprefix([f"{chosen} ", f"{rejected} "])  # noqa: RUF071 (they are no paths)
    # One word in common is chance.
    words = re.match(r"\s*\S+\s.*\S(?=\s)", shared, re.DOTALL)
    if not words:
        raise RowError("has no `prompt`", "Add it, or start `chosen` and `rejected` with it.")
    refuse_rendered(words[0], "chosen")
    request = _request([Turn("user", words[0])], fields)
    return Pair(request, chosen[words.end() :].lstrip(), rejected[words.end() :].lstrip())


def _request(turns: list[Turn], fields: Fields) -> ChatRequest:
    given = [plain_text(fields[name], f"`{name}`") for name in _MEMORIES if name in fields]
    memory = filter(None, [*given, *(turn.text for turn in turns if turn.role == "system")])
    names = {
        role: fields.get(name) or ChatRequest.model_fields[name].default
        for role, name in (("bot", "bot_name"), ("user", "user_name"))
    }
    if names["bot"] == names["user"]:
        raise RowError("gives the bot and the user one name", "Name them differently.")
    spoken = (turn for turn in turns if turn.role != "system")
    request = {
        "memory": "\n\n".join(dict.fromkeys(memory)),
        "bot_name": names["bot"],
        "user_name": names["user"],
        "chat_history": [{"sender": names[turn.role], "message": turn.text} for turn in spoken],
    }
    try:
        return validated(ChatRequest, request)
    except RefusedError as error:
        raise _not_a_request(error) from None


def _own_request(fields: Fields) -> ChatRequest:
    """Read a row that is itself a chat request."""
    given = {k: v for k, v in fields.items() if k in ChatRequest.model_fields and v != ""}
    history = checked_list(fields["chat_history"], "chat_history")
    return _given_request({**given, "chat_history": history})


def _given_request(fields: Mapping[str, Any]) -> ChatRequest:
    try:
        return ChatRequest.checked(fields)
    except RefusedError as error:
        raise _not_a_request(error) from None


def _not_a_request(error: RefusedError) -> RowError:
    first = error.problems[0]
    return RowError(f"is not a chat request: {first.message.removesuffix('.')}", first.fix)
