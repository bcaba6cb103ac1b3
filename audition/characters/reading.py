"""Reads a character from a card's bytes, from a file, or from those that Audition ships."""

import json
import os
import re
from functools import cache
from importlib import resources

from audition.base.errors import RefusedError, listed
from audition.characters import png
from audition.characters.card_fields import character_of
from audition.characters.character import Character
from audition.characters.refusals import (
    MAX_CARD_BYTES,
    broken,
    file_too_large,
    too_large,
    unsupported,
)
from audition.inputs.paths import expanded
from audition.inputs.text import decode_text, opened, unfenced

MAX_CARD_VALUES = 500_000

CharacterSource = Character | str | os.PathLike[str]
"""A character, a card's file, or a shipped character's name."""

_OTHER_FORMATS = {
    rb"\xff\xd8\xff": "a JPEG picture",
    rb"RIFF....WEBP": "a WebP picture",
    rb"GIF8[79]a": "a GIF picture",
    rb"....ftyp": "an AVIF or HEIC picture, or a video",
    rb"PK\x03\x04": "a CHARX or ZIP archive",
    rb"%PDF": "a PDF document",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
}


def read_card(data: bytes) -> Character:
    """Read a card from the content of a PNG or JSON file, whatever the file is called."""
    if len(data) > MAX_CARD_BYTES:
        raise file_too_large()
    if not data:
        raise broken("the file is empty")
    if data.startswith(png.SIGNATURE):
        return character_of(_parsed(png.card_in(data)))
    for start, kind in _OTHER_FORMATS.items():
        if re.match(start, data[:100], re.DOTALL):
            raise unsupported(kind)
    if b"{" not in data:
        raise unsupported("of another kind")
    return character_of(_parsed(data))


def load_character(source: CharacterSource) -> Character:
    """Get the character that `source` stands for. A file wins over a shipped one of its name."""
    if isinstance(source, Character):
        return source
    if not isinstance(source, str | os.PathLike):
        raise RefusedError(
            "invalid_field",
            f"`character` is a {type(source).__name__}.",
            "Give a card's path, a shipped character's name, or a `Character`.",
        )
    path = expanded(source)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (Path's raises on a long name)
        with opened(path) as file:
            return read_card(file.read(MAX_CARD_BYTES + 1))
    shipped = {each.name.casefold(): each for each in shipped_characters()}
    if found := shipped.get(os.fspath(source).strip().casefold()):
        return found
    raise RefusedError(
        "character_not_found",
        f"{os.fspath(source)!r:.200} is neither a file nor a shipped character.",
        f"Give a card's path, or one of {listed(each.name for each in shipped.values())}.",
    )


@cache
def shipped_characters() -> tuple[Character, ...]:
    """List the characters that come with Audition, by name."""
    files = (resources.files("audition.characters") / "shipped").iterdir()
    found = (read_card(file.read_bytes()) for file in files if file.name.endswith(".json"))
    return tuple(sorted(found, key=lambda character: character.name))


def _parsed(data: bytes) -> object:
    # Counted before parsing, which takes far more memory than the bytes do.
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_CARD_VALUES:
        raise too_large(f"it has over {MAX_CARD_VALUES:,} parts")
    text = unfenced(decode_text(data, "the character card"))
    try:
        return json.loads(text, strict=False)  # A text may hold a raw line break.
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise broken(f"its text is not valid JSON at {where}") from None
    except (ValueError, RecursionError):
        raise broken("its JSON nests too deeply, or holds too long a number") from None
