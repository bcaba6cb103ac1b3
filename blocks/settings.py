"""What Audition's blocks share."""

from typing import Self, cast

from prefect import get_client
from prefect.blocks.core import Block
from prefect.exceptions import ObjectNotFound
from pydantic import ConfigDict, ValidationError

from audition.policy import invalid_block

DEFAULT = "default"


class Settings:
    """A mixin, since Prefect would register a Block subclass as a type of its own."""

    # Or a value out of range would be saved, and fail every deploy from then on.
    model_config = ConfigDict(validate_assignment=True)

    @classmethod
    def saved(cls) -> Self | None:
        return cast("Self | None", load_if_saved(cast("type[Block]", cls), DEFAULT))

    @classmethod
    def current(cls) -> Self:
        """The saved block, or the built-in defaults."""
        return cls.saved() or cls()


def is_saved(slug: str) -> bool:
    """Without the block's class, which may be slow to import."""
    with get_client(sync_client=True) as client:
        try:
            client.read_block_document_by_name(DEFAULT, slug, include_secrets=False)
        except ObjectNotFound:
            return False
    return True


def load_if_saved(kind: type[Block], name: str) -> Block | None:
    try:
        return cast("Block", kind.load(name))
    except ValueError as error:
        if isinstance(error.__cause__, ObjectNotFound):
            return None
        raise
    except RuntimeError as error:
        if isinstance(error.__cause__, ValidationError):
            raise invalid_block(f"{kind.get_block_type_slug()}/{name}", error.__cause__) from None
        raise
