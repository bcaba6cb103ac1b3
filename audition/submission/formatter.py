"""The templates that turn a conversation into a model's input."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, field_validator

from audition.inputs.fields import Text, Typed, mistake, nearest

MAX_TEMPLATE_LENGTH = 10_000

_PLACEHOLDER = re.compile(r"\{(bot_name|user_name|introduction|memory|prompt|message)\}")
_Template = Annotated[Text, Field(max_length=MAX_TEMPLATE_LENGTH)]


class Formatter(Typed):
    """Five templates that turn a conversation into a prompt, joined with nothing between.

    Each may use {bot_name} and {user_name}. A brace that is no placeholder stays as typed.
    """

    memory_template: _Template = Field(
        "{bot_name}'s Persona: {memory}\n####\n",
        description="Wraps the persona, {memory}. {introduction} says who is talking to whom.",
    )
    prompt_template: _Template = Field(
        "{prompt}\n<START>\n", description="Wraps the scenario or example dialogue, {prompt}."
    )
    bot_template: _Template = Field(
        "{bot_name}: {message}\n", description="Wraps each {message} that the bot sent."
    )
    user_template: _Template = Field(
        "{user_name}: {message}\n", description="Wraps each {message} that anyone else sent."
    )
    response_template: _Template = Field(
        "{bot_name}:", description="Comes last; the reply continues from here."
    )
    truncate_by_message: bool = Field(
        False, description="Over budget, drop old messages whole instead of cutting into one."
    )

    @field_validator("bot_template", "user_template")
    @classmethod
    def _shows_the_message(cls, template: str, info: ValidationInfo) -> str:
        if "{message}" not in template:
            raise mistake(
                "has no {message}, so the model would never see the conversation",
                f"Put {{message}} in `{info.field_name}`.",
            )
        return template

    def oddities(self) -> Iterator[str]:
        """Yield a note for each thing that is allowed, but is more often a slip than meant."""
        for name, template in self:
            if isinstance(template, str) and "\xa0" in template:
                yield f"{name} has no-break spaces, as text from a web page does; they are kept."
            if isinstance(template, str) and re.search(r"\{\{(user|char)\}\}", template):
                yield f"{name} has {{{{user}}}} or {{{{char}}}}, which stay as typed."
        for part, template in (("memory", self.memory_template), ("prompt", self.prompt_template)):
            if template and f"{{{part}}}" not in template:
                yield f"{part}_template has no {{{part}}}, so the model never sees the {part}."


PRESETS: Mapping[str, Formatter] = {
    "pygmalion": Formatter(),
    "chatml": Formatter(
        memory_template="<|im_start|>system\n{memory}<|im_end|>\n",
        prompt_template="<|im_start|>user\n{prompt}<|im_end|>\n",
        bot_template="<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
        user_template="<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
        response_template="<|im_start|>assistant\n{bot_name}:",
        truncate_by_message=True,
    ),
    "vicuna": Formatter(
        memory_template="{memory}\n\n{introduction}",
        prompt_template="{prompt}\n\n",
        bot_template="ASSISTANT: {message}\n",
        user_template="USER: {message}\n",
        response_template="ASSISTANT:",
        truncate_by_message=True,
    ),
}

Preset = Literal["pygmalion", "chatml", "vicuna", "tokenizer"]


def _expand_preset(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name, names = value.strip().lower(), [*PRESETS, "tokenizer"]
    if name not in names:
        guess = nearest(name, names)
        raise mistake(
            f"names no preset: {value!r:.80}",
            f"Did you mean `{guess}`?"
            if guess
            else f"Use one of {', '.join(names)}, or templates.",
        )
    return PRESETS.get(name, name)


# A preset is expanded on the way in, so a stored submission keeps the templates that it ran with.
# Only `tokenizer`, the model's own chat template, stays a name.
FormatterChoice = Annotated[
    Annotated[Preset, Tag("<preset>"), Field(title="Preset")]
    | Annotated[Formatter, Tag("<templates>")],
    Discriminator(lambda value: "<preset>" if isinstance(value, str) else "<templates>"),
    BeforeValidator(_expand_preset),
]


def formatter_name(choice: FormatterChoice) -> str:
    """The preset's name, or "custom templates"."""
    if isinstance(choice, str):
        return choice
    return next((name for name, preset in PRESETS.items() if preset == choice), "custom templates")


def fill(template: str, **values: str) -> str:
    """Substitute in one pass, so that braces in the values, and unknown ones, stay as typed."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)
