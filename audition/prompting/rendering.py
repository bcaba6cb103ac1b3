"""A conversation as text, by a formatter's templates or by the model's own chat template."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from audition.base.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.prompting.template import ASKED, ASKED_AGAIN, SAID, ChatTemplate, RoleAndText
from audition.prompting.thinking import MARKER, with_thought_unguarded
from audition.submission import Formatter, FormatterChoice
from audition.submission.formatter import PRESETS, fill


@dataclass(frozen=True)
class Conversation:
    """A request's text. A memory or prompt of None is left out, along with its template."""

    memory: str | None
    prompt: str | None
    bot_name: str
    user_name: str
    messages: tuple[tuple[bool, str], ...]  # (from the bot, text)

    @classmethod
    def of(cls, request: ChatRequest, guard: Callable[[str], str] = str) -> "Conversation":
        texts = (request.memory, request.prompt, request.bot_name, request.user_name)
        memory, prompt, bot_name, user_name = map(guard, texts)
        messages = ((m.sender == request.bot_name, guard(m.message)) for m in request.chat_history)
        return cls(memory, prompt, bot_name, user_name, tuple(messages))

    @property
    def introduction(self) -> str:
        """The names as sentences, for formats that label turns by role. Default names give none."""
        sentences = (
            ("You are talking to {}.", self.user_name, "user_name"),
            ("Your name is {}.", self.bot_name, "bot_name"),
        )
        return " ".join(
            sentence.format(name)
            for sentence, name, field in sentences
            if name.strip() and name != ChatRequest.model_fields[field].default
        )

    @property
    def system(self) -> str:
        # The names come last: a small model that reads them before a persona makes up another.
        return "\n\n".join(filter(None, (self.memory, self.prompt, self.introduction)))

    @property
    def turns(self) -> list[RoleAndText]:
        return [
            ("assistant", with_thought_unguarded(text)) if from_bot else ("user", text)
            for from_bot, text in self.messages
        ]


@dataclass(frozen=True)
class Renderer:
    render: Callable[[Conversation], str]
    """Writes the chat up to where the bot's next reply begins."""
    whole_messages: bool
    end_of_turn: str | None = None
    """The marker, such as <|im_end|>, that closes the bot's turns."""
    between_turns: str = ""
    """What follows a bot's message, up to the user's next one."""
    template: ChatTemplate | None = None
    """The model's chat template, if that renders. It runs in another process, perhaps slowly."""

    @classmethod
    def of(cls, choice: FormatterChoice, template: ChatTemplate | None) -> "Renderer":
        if choice != "tokenizer":
            formatter = choice if isinstance(choice, Formatter) else PRESETS[choice]
            closing = formatter.bot_template.rpartition("{message}")[2]
            between = closing + formatter.user_template.partition("{message}")[0]
            render = partial(_by_formatter, formatter)
            return cls(render, formatter.truncate_by_message, _marker(closing), between)
        if template is None:
            raise RefusedError(
                "chat_template_missing",
                "The formatter is `tokenizer`, but the repo's tokenizer has no chat template.",
                "Choose another preset, give the five templates, or add chat_template.jinja.",
            )
        turns = [("user", ASKED), ("assistant", SAID), ("user", ASKED_AGAIN)]
        sample = template.prompt("A persona.", turns)
        if not all(text in sample for _, text in turns):
            raise RefusedError(
                "chat_template_invalid",
                "The tokenizer's chat template leaves messages out of the prompt.",
                "Correct the template, or choose another formatter.",
            )
        between = sample.rpartition(SAID)[2].partition(ASKED_AGAIN)[0]
        return cls(partial(_by_template, template), True, _marker(between), between, template)

    def thinking(self) -> "Renderer":
        """Return this renderer with thinking switched on, where the template has a switch."""
        if not self.template:
            return self
        return replace(self, render=partial(_by_template, self.template, thinking=True))

    def with_reply(self, chat: Conversation, reply: str) -> str:
        """Write the text that a reward model scores. A template closes the turn, as in training."""
        if not self.template:
            return self.render(chat) + reply
        return self.template.transcript(chat.system, [*chat.turns, ("assistant", reply.strip())])


def _marker(closing: str) -> str | None:
    match = MARKER.match(closing.lstrip())
    return match[0] if match else None


def _by_formatter(formatter: Formatter, chat: Conversation) -> str:
    filled = partial(fill, bot_name=chat.bot_name, user_name=chat.user_name)
    introduction = chat.introduction and f"{chat.introduction}\n\n"
    # The names stay when the budget has taken all of the memory.
    introduces = introduction and "{introduction}" in formatter.memory_template
    memory = filled(formatter.memory_template, memory=chat.memory or "", introduction=introduction)
    parts = [
        memory if introduces or chat.memory is not None else "",
        "" if chat.prompt is None else filled(formatter.prompt_template, prompt=chat.prompt),
        *(
            filled(formatter.bot_template if from_bot else formatter.user_template, message=text)
            for from_bot, text in chat.messages
        ),
        filled(formatter.response_template),
    ]
    return "".join(parts)


def _by_template(template: ChatTemplate, chat: Conversation, *, thinking: bool = False) -> str:
    return template.prompt(chat.system, chat.turns, thinking=thinking)
