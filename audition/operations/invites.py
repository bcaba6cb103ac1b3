"""The verbs that make, list and revoke invites, which are an admin's."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from audition.inputs.fields import Typed, mistake
from audition.operations.context import Context
from audition.records.invites import Invite, NewInvite
from audition.registry.invites import invite_not_found

_LONGEST_NAME = 100


def _checked_name(name: str) -> str:
    name = name.strip()
    if not name.isprintable() or not 0 < len(name) <= _LONGEST_NAME:
        raise mistake(
            f"is not one line of 1 to {_LONGEST_NAME} characters",
            "Say who the invite is for, as in `Book club`.",
        )
    return name


class InviteTerms(Typed):
    """Who an invite is for, and its limits."""

    name: Annotated[str, AfterValidator(_checked_name)] = Field(
        description="Guests see it in their own names, as in `Book club, guest 3`."
    )
    max_guests: int = Field(default=25, ge=1, le=10_000, description="How many can come in by it.")
    days: float = Field(default=14, gt=0, le=365, description="How long it takes new guests.")


def create_invite(context: Context, terms: InviteTerms) -> NewInvite:
    """Make a link that gives each guest a voter identity of their own. It is shown this once."""
    invites = context.get_or_create_registry().invites
    return invites.create(terms.name, terms.max_guests, timedelta(days=terms.days))


def list_invites(context: Context) -> list[Invite]:
    """List the invites, oldest first."""
    return context.registry.invites.list() if context.has_registry() else []


def revoke_invite(context: Context, invite_id: str, void: bool = False) -> Invite:
    """Close an invite, and sign its guests out for good. `void` also voids their votes."""
    if not context.has_registry():
        raise invite_not_found()
    invite = context.registry.invites.revoke(invite_id)
    if void:
        from audition.arena.voters import void_guests  # Late, since scipy is slow.

        void_guests(context.registry, invite.invite_id)
    return invite
