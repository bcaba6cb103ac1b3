"""Invite links, by which guests come to vote."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from audition.records.data import Data

InviteState = Literal["open", "full", "expired", "revoked"]


class Invite(Data):
    invite_id: str
    name: str
    """Its guests are named after it, as in `Book club, guest 3`."""
    max_guests: int
    guests: int
    """How many have come in by it."""
    created_at: datetime
    expires_at: datetime
    revoked_at: datetime | None = None
    state: InviteState
    """A `full` or `expired` invite takes no new guest. A `revoked` one has lost its guests too."""


class NewInvite(Invite):
    """An invite as it is created. No other record holds its token."""

    token: str = Field(repr=False)
    url: str | None = Field(default=None, repr=False)
    """The link to send to guests, if the gateway's address is known."""

    def linked_to(self, gateway_url: str | None) -> Self:
        link = gateway_url and f"{gateway_url}/sign-in#invite={self.token}"
        return self.model_copy(update={"url": link})
