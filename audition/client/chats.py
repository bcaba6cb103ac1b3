"""Makes a chat request from what a caller gives."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from audition.base.errors import RefusedError
from audition.characters.reading import CharacterSource, load_character
from audition.inputs.document import MAX_CHAT_VALUES, read_fields
from audition.prompting.chat import ChatRequest

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=ChatRequest)

ChatSource = ChatRequest | Mapping[str, Any] | str | os.PathLike[str]
"""A request, its fields, or a file that holds them."""


def read_chat(
    kind: type[T],
    source: ChatSource | None,
    fields: Mapping[str, Any],
    message: str | None,
    character: CharacterSource | None,
) -> T:
    """Start from `character`, set what `source` and then `fields` give, and add the `message`."""
    if isinstance(source, str | os.PathLike):
        source = read_fields(Path(source), MAX_CHAT_VALUES)
    given = source.given() if isinstance(source, ChatRequest) else source or {}
    given = {**given, **fields}
    chat = kind.checked(given if character is None else _over_character(character, given))
    return chat if message is None else cast(T, chat.followed_by(chat.user_name, message))


def _over_character(source: CharacterSource, given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("messages") is not None:
        raise RefusedError(
            "invalid_field",
            "`messages` is the whole conversation, so it cannot go with a character.",
            "Give the turns as `chat_history`, or leave the character out.",
        )
    character = load_character(source)
    if character is not source:  # Whoever holds a `Character` has its notes.
        for note in character.notes:
            logger.warning(note)
    opening = character.opening(given.get("user_name"), given.get("bot_name")).given()
    return opening | {k: v for k, v in given.items() if v is not None or k not in opening}
