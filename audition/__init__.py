"""Audition checks, quantizes, deploys and retires chat models."""

from typing import TYPE_CHECKING

from audition.base.errors import AuditionError

if TYPE_CHECKING:
    from audition.characters.character import Character
    from audition.client import Client

__all__ = ["AuditionError", "Character", "Client"]


def __getattr__(name: str) -> object:
    # Lazy, so that `audition --help` and a chat service do not pay for the registry's imports.
    if name == "Client":
        from audition.client import Client

        return Client
    if name == "Character":
        from audition.characters.character import Character

        return Character
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
