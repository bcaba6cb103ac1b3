"""Makes a character from a card's parsed JSON: V1, V2, V3, or Pygmalion's older names."""

import re
from collections.abc import Iterator
from typing import Any

from audition.base.errors import RefusedError, listed
from audition.characters.character import Character
from audition.characters.macros import Macros
from audition.characters.refusals import MAX_TEXT_BYTES, broken, too_large
from audition.inputs.reply_style import style_of
from audition.submission.generation import DEFAULT_INPUT_TOKENS

MAX_NAME_LENGTH = 200

# Only these can reach a chat. Each has its name in Pygmalion's and oobabooga's files beside it.
_TEXTS = {
    "name": "char_name",
    "nickname": "",
    "system_prompt": "",
    "description": "char_persona",
    "personality": "",
    "scenario": "world_scenario",
    "first_mes": "char_greeting",
    "mes_example": "example_dialogue",
}
_UNUSED = {
    "character_book.entries": "The card's lorebook is not used.",
    "alternate_greetings": "The card's other greetings are not used.",
    "group_only_greetings": "The card's greetings for group chats are not used.",
    "post_history_instructions": "The card's post-history instructions are not used.",
    "extensions.depth_prompt.prompt": "The card's reminder in mid-chat is not used.",
    "extensions.regex_scripts": "The card's scripts are not run.",
}
_KINDS = {dict: "a group of fields", list: "a list", bool: "true or false"}
_START = re.compile("<START>", re.IGNORECASE)


def character_of(document: object) -> Character:
    fields = _fields(document)
    texts = {name: _text(fields, name) or _text(fields, old) for name, old in _TEXTS.items()}
    _refuse_if_long(sum(map(len, texts.values())))  # Before names multiply it.
    name, nickname = (_name(texts.pop(field), field) for field in ("name", "nickname"))
    if not name:
        raise broken("the character has no name")
    macros = Macros(nickname or name)
    blocks = [macros.expand(block).strip() for block in _START.split(texts.pop("mes_example"))]
    texts = {field: macros.expand(text).strip() for field, text in texts.items()}
    personality = _labelled("Personality: ", texts["personality"])
    # A prompt that is over its budget loses its start, and the examples are to go first.
    examples = [_labelled("Example conversation:\n", block) for block in blocks]
    ending = "(End of the examples.)" if any(examples) else ""
    memory = _paragraphs(texts["system_prompt"], texts["description"], personality)
    prompt = _paragraphs(*examples, ending, _labelled("Scenario: ", texts["scenario"]))
    character = Character(
        name=name,
        memory=memory,
        prompt=prompt,
        greeting=texts["first_mes"],
        notes=list(_notes(fields, macros, style_of(memory + prompt).tokens)),
    )
    _refuse_if_long(len(character.model_dump_json(exclude={"notes"}).encode()))
    return character


def _fields(document: object) -> dict[str, Any]:
    """Return the card's own fields. V2 and V3 keep them in `data`, beside copies for V1."""
    card = document if isinstance(document, dict) else {}
    is_nested = str(card.get("spec")).strip().lower().startswith("chara_card_")
    if is_nested and not isinstance(card.get("data"), dict):
        raise broken("its `data`, which holds the character, is missing")
    fields: dict[str, Any] = card["data"] if isinstance(card.get("data"), dict) else card
    known = fields.keys() & {*_TEXTS, *_TEXTS.values()} - {"name", ""}
    # Lorebooks and other apps' own formats share a field or two with cards.
    is_other = fields.keys() & {"entries", "greeting"} and "first_mes" not in fields
    if not is_nested and (is_other or not known):
        raise RefusedError(
            "card_missing",
            "This file is JSON, but it is not a character card.",
            "Export one character as a V2 or V3 card, and not a chat, a lorebook or settings.",
        )
    return fields


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name) if name else None
    if value is None:
        return ""
    if not isinstance(value, str):
        raise broken(f"its `{name}` is {_KINDS.get(type(value), 'a number')}, and must be text")
    try:
        value.encode()
    except UnicodeError:
        raise broken(f"its `{name}` holds half of an emoji or another symbol") from None
    return value.replace("\r\n", "\n").replace("\r", "\n").strip()


def _name(text: str, field: str) -> str:
    name = " ".join(text.split())
    if len(name) > MAX_NAME_LENGTH:
        raise too_large(f"its {field} has over {MAX_NAME_LENGTH} characters")
    return name


def _refuse_if_long(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise too_large(
            f"its description, examples and greeting come to over {MAX_TEXT_BYTES >> 10} KB, "
            "which leaves no room to chat"
        )


def _labelled(label: str, text: str) -> str:
    return text and label + text


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _notes(fields: dict[str, Any], macros: Macros, tokens: int) -> Iterator[str]:
    if tokens > DEFAULT_INPUT_TOKENS * 3 / 4:
        yield (
            f"The card is long: about {tokens:,} tokens, where a model reads "
            f"{DEFAULT_INPUT_TOKENS:,} unless it was submitted with more. Such a model will forget "
            "earlier messages, and may miss the examples, the scenario and the persona's end."
        )
    for path, note in _UNUSED.items():
        value: Any = fields
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value:
            yield note
    if macros.has_chosen:
        yield "Where the card offers a random choice, the first is taken."
    if macros.unknown:
        names = listed("{{" + name + "}}" for name in sorted(macros.unknown))
        yield f"These placeholders are not filled in: {names}."
