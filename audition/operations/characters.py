"""The verb that lists characters. A caller's own card is read where its file is."""

from audition.characters.character import Character
from audition.characters.reading import shipped_characters
from audition.operations.context import Context


def list_characters(context: Context) -> list[Character]:
    """List the characters that come with Audition, by name."""
    return list(shipped_characters())
