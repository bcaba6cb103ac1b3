"""A conversation as text, by a formatter's templates or by the model's own chat template."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from audition.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.prompting.sandbox import TemplateRaisedError, render_template
from audition.submission import Formatter, FormatterChoice
from audition.submission.formatter import PRESETS, fill

_END_MARKER = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")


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


@dataclass(frozen=True)
class ChatTemplate:
    """A tokenizer's Jinja template, and the special tokens that it may refer to."""

    source: str
    special_tokens: Mapping[str, str]


@dataclass(frozen=True)
class Renderer:
    render: Callable[[Conversation], str]
    whole_messages: bool
    end_of_turn: str | None
    """The marker, such as <|im_end|>, that closes the bot's turns."""
    sandboxed: bool = False
    """Rendering waits for another process, and may take seconds."""

    @classmethod
    def of(cls, choice: FormatterChoice, template: ChatTemplate | None) -> "Renderer":
        if choice != "tokenizer":
            formatter = choice if isinstance(choice, Formatter) else PRESETS[choice]
            closing = formatter.bot_template.rpartition("{message}")[2]
            render = partial(_by_formatter, formatter)
            return cls(render, formatter.truncate_by_message, _marker(closing))
        if template is None:
            raise RefusedError(
                "chat_template_missing",
                "The formatter is `tokenizer`, but the repo's tokenizer has no chat template.",
                "Choose another preset, give the five templates, or add chat_template.jinja.",
            )
        render = partial(_by_template, template)
        turns = ((False, "Hi."), (True, "The bot's turn."), (False, "Bye."))
        sample = render(Conversation("A persona.", "", "Bot", "User", turns))
        if not all(text in sample for _, text in turns):
            raise RefusedError(
                "chat_template_invalid",
                "The tokenizer's chat template leaves messages out of the prompt.",
                "Correct the template, or choose another formatter.",
            )
        closing = sample.rpartition(turns[1][1])[2].partition("Bye.")[0]
        return cls(render, True, _marker(closing), sandboxed=True)


def _marker(closing: str) -> str | None:
    return match[1] if (match := _END_MARKER.match(closing)) else None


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


def _by_template(template: ChatTemplate, chat: Conversation) -> str:
    # The names come last: a small model that reads them before a persona makes up another.
    system = "\n\n".join(filter(None, (chat.memory, chat.prompt, chat.introduction)))
    turns = [("assistant" if from_bot else "user", text) for from_bot, text in chat.messages]

    def render(turns: list[tuple[str, str]]) -> str:
        messages = [{"role": role, "content": text} for role, text in turns]
        variables = {**template.special_tokens, "messages": messages, "add_generation_prompt": True}
        return render_template(template.source, variables)

    try:
        text = render([("system", system), *turns] if system else turns)
        if not system or system.strip() in text:
            return text
    except TemplateRaisedError:
        pass
    # Many templates have no system role, and insist that turns alternate, the user's first.
    merged = [("user", system)]
    for role, text in turns:
        if role == merged[-1][0]:
            merged[-1] = (role, "\n\n".join(filter(None, (merged[-1][1], text))))
        else:
            merged.append((role, text))
    return render(merged)
