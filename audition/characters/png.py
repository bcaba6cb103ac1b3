"""Finds the card in a PNG's or an APNG's text chunks.

Pillow is not used, since it decodes the pixels to reach the text that follows them, and that is
where SillyTavern writes a card.
"""

import base64
import binascii
import struct
import zlib
from collections.abc import Iterator

from audition.base.errors import RefusedError
from audition.characters.refusals import MAX_CARD_BYTES, broken, too_large

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_CHUNKS = 100_000

_KEYWORDS = (b"ccv3", b"chara")  # The first wins.


def card_in(png: bytes) -> bytes:
    """Return the card's JSON."""
    found: dict[bytes, tuple[bytes, bytes]] = {}
    for kind, data, checksum in _text_chunks(png):
        keyword, _, rest = data.partition(b"\0")
        if keyword.lower() in _KEYWORDS:
            if zlib.crc32(kind + data) != checksum:
                raise broken("the character's text in the picture is damaged")
            found.setdefault(keyword.lower(), (kind, rest))
    for keyword in _KEYWORDS:
        if keyword in found:
            return _from_base64(_text(*found[keyword]))
    raise RefusedError(
        "card_missing",
        "This PNG is only a picture: there is no character card in it.",
        "Use the card's original download. Screenshots, image editors and chat apps drop the card.",
    )


def _text_chunks(png: bytes) -> Iterator[tuple[bytes, bytes, int]]:
    """Yield each text chunk's type, data and checksum."""
    at = len(SIGNATURE)
    for _ in range(MAX_CHUNKS):
        try:
            length, kind = struct.unpack_from(">I4s", png, at)
            (checksum,) = struct.unpack_from(">I", png, at + 8 + length)
        except struct.error:
            raise broken("the PNG file is cut short, as after an unfinished download") from None
        if kind == b"IEND":
            return
        if kind in (b"tEXt", b"zTXt", b"iTXt"):
            yield kind, png[at + 8 : at + 8 + length], checksum
        at += 12 + length
    raise too_large(f"the picture is made of over {MAX_CHUNKS:,} pieces")


def _text(kind: bytes, rest: bytes) -> bytes:
    """Return a chunk's text, given what follows its keyword."""
    if kind == b"tEXt":
        return rest
    if kind == b"zTXt":
        return _inflated(rest[1:])
    # A flag, a method, a language and a translated keyword come first.
    text = rest[2:].split(b"\0", 2)[-1]
    return _inflated(text) if rest.startswith(b"\1") else text


def _inflated(packed: bytes) -> bytes:
    try:
        text = zlib.decompressobj().decompress(packed, MAX_CARD_BYTES + 1)
    except zlib.error:
        raise broken("the character's text in the picture cannot be unpacked") from None
    if len(text) > MAX_CARD_BYTES:
        raise too_large(f"its text unpacks to over {MAX_CARD_BYTES >> 20} MB")
    return text


def _from_base64(text: bytes) -> bytes:
    if text.lstrip().startswith(b"{"):  # Some tools write the JSON as it is.
        return text
    digits = text.translate(None, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except binascii.Error:
        raise broken("the character's text in the picture is garbled (not base64)") from None
