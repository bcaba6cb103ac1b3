"""A chat request and its reply."""

import math
import unicodedata
from collections.abc import Callable
from difflib import get_close_matches
from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from audition.base.errors import Failure, RefusedError, listed
from audition.inputs.fields import Text, Typed, mistake, validated
from audition.records import Data, html_table

OnText = Callable[[str], None]
"""Is given each piece of a reply as it is made."""


class Message(Typed):
    """One message of a chat. It is the bot's if its sender is the request's `bot_name`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sender: Text
    message: Text

    @field_validator("sender", "message", mode="before")
    @classmethod
    def _is_not_a_missing_value(cls, value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            raise mistake(
                f"is {value}, which is not text",
                "Give the text, or leave the message out. A table's empty cell often reads so.",
            )
        return value


class ChatRequest(Typed):
    """A conversation for the bot to continue."""

    memory: Text = Field("", description="The bot's persona.")
    prompt: Text = Field("", description="The scenario, or example dialogue.")
    bot_name: Text = Field("Bot", max_length=200)
    user_name: Text = Field("User", max_length=200)
    chat_history: list[Message] = Field(default_factory=list, description="Oldest first.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63, description="Repeats a reply.")

    @model_validator(mode="after")
    def _says_who_the_bot_is(self) -> Self:
        senders = list(dict.fromkeys(message.sender for message in self.chat_history))
        is_known = "bot_name" in self.model_fields_set or self.bot_name in senders
        if len(senders) > 1 and not is_known:
            raise mistake(
                f"has the senders {listed(f'{name!r:.80}' for name in senders)}, and no "
                "`bot_name` says which of them is the bot",
                "Set `bot_name`, and `user_name`, as they are spelt in `chat_history`.",
                code="missing_field",
            )
        return self

    @classmethod
    def checked(cls, fields: object) -> Self:
        """Validate an incoming request. A sender that is nearly the bot's name is refused."""
        request = validated(cls, fields)
        senders, bot = {message.sender for message in request.chat_history}, request.bot_name
        # If several speak and none is the bot, a letter's difference is a slip too.
        likeness = 0.85 if len(senders) > 1 and bot not in senders else 1
        others = {_letters(sender[:200]): sender for sender in senders - {bot, request.user_name}}
        if close := get_close_matches(_letters(bot), others, n=1, cutoff=likeness):
            raise RefusedError(
                "file_ambiguous",
                f"The sender {others[close[0]]!r:.80} is nearly the bot's name, {bot!r}, but "
                "would count as the user.",
                "Spell the sender exactly as bot_name or user_name.",
            )
        return request

    def followed_by(self, sender: str, message: str) -> "ChatRequest":
        history = [*self.chat_history, validated(Message, {"sender": sender, "message": message})]
        return validated(type(self), {**self.given(), "chat_history": history})

    def chat_only(self) -> "ChatRequest":
        """Return what a model is asked, without the fields that a subclass adds."""
        return ChatRequest.model_validate(self.model_dump(include=set(ChatRequest.model_fields)))

    def given(self) -> dict[str, object]:
        """Return the fields that were not left to their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}


def system_aside(text: str) -> str:
    """Word a system message in mid-chat as a user's turn. Many models take no other there."""
    return f"[System: {text}]"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name))).casefold() or name


class Candidate(Data):
    text: str
    score: float
    finish_reason: Literal["stop", "length"] | None = None
    """`stop` if it ended its turn or met a stopping word, and `length` at the token limit."""
    trimmed: bool = False
    """Whether `trim_to_sentence` has cut an unfinished sentence off it."""

    def ending(self) -> str:
        """Say in a few words why it ended."""
        if self.trimmed:
            return "length, trimmed"
        return self.finish_reason or ""


class Reply(Data):
    """A model's reply. `candidates` is ranked, best first, and `model_output` is the first."""

    model_input: str
    model_output: str
    candidates: list[Candidate]
    finish_reason: Literal["stop", "length"] | None = None
    """`length` if the reply was cut at the token limit."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    thinking_tokens: int | None = None
    """The length of the thought that came before the reply, which is never shown."""

    def _repr_html_(self) -> str:
        rows = ((f"{each.score:.3f}", each.ending(), each.text) for each in self.candidates)
        return html_table(("score", "ending", "candidate"), rows)


class ComparedReply(Data):
    """One model's part in a comparison: its reply, or the reason why it has none."""

    submission_id: str
    model_output: str | None = None
    candidates: list[Candidate] = []  # noqa: RUF012 (pydantic copies defaults)
    error: Failure | None = None

    @classmethod
    def of(cls, submission_id: str, reply: Reply) -> Self:
        return cls(
            submission_id=submission_id,
            model_output=reply.model_output,
            candidates=reply.candidates,
        )


class ComparedReplies(list[ComparedReply]):
    """A list that shows as a table in a notebook."""

    def _repr_html_(self) -> str:
        rows = ([r.submission_id, r.error.message if r.error else r.model_output] for r in self)
        return html_table(("submission", "reply"), rows)
