"""What Audition's blocks share."""

from typing import Self, cast

from prefect.blocks.core import Block
from prefect.exceptions import ObjectNotFound

DEFAULT = "default"


class Settings:
    """A mixin, since Prefect would register a Block subclass as a type of its own."""

    @classmethod
    def saved(cls) -> Self | None:
        return cast("Self | None", load_if_saved(cast("type[Block]", cls), DEFAULT))

    @classmethod
    def current(cls) -> Self:
        """The saved block, or the built-in defaults."""
        return cls.saved() or cls()


def load_if_saved(kind: type[Block], name: str) -> Block | None:
    try:
        return cast("Block", kind.load(name))
    except ValueError as error:
        if isinstance(error.__cause__, ObjectNotFound):
            return None
        raise
