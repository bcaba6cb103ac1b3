"""The limits on a card, and its refusals. A voter reads these, so they name no command."""

from audition.base.errors import RefusedError
from audition.base.limits import Limits

MAX_CARD_BYTES = 16 << 20
"""The largest file, and the most that a PNG's compressed card may unpack to."""
MAX_TEXT_BYTES = Limits().max_body_bytes // 2
"""The most text that goes into a chat. The other half of a request is for its messages."""


def broken(reason: str) -> RefusedError:
    return RefusedError(
        "card_broken",
        f"This character card is broken: {reason}.",
        "Download it again, or export it again from the app that made it.",
    )


def unsupported(kind: str) -> RefusedError:
    return RefusedError(
        "card_unsupported",
        f"This file is {kind}, and a character card must be a PNG or a JSON file.",
        "Download or export the character as a PNG or JSON card (V2 or V3).",
    )


def too_large(reason: str) -> RefusedError:
    return RefusedError(
        "card_too_large",
        f"This character card is too large: {reason}.",
        "Choose a smaller card, or cut this one down in the app that made it.",
    )


def file_too_large() -> RefusedError:
    return too_large(f"the file is over {MAX_CARD_BYTES >> 20} MB")
