"""The gateway's API keys."""

from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import Field

from audition.records.data import Data


class KeyRole(StrEnum):
    DEVELOPER = "developer"
    VOTER = "voter"
    APP = "app"
    ADMIN = "admin"


class Key(Data):
    key_id: str
    name: str
    """The holder's name. A developer's keys share a name, which is their `developer_uid`."""
    role: KeyRole
    created_at: datetime
    revoked_at: datetime | None = None
    invite_id: str | None = None
    """For a guest, the invite that let them in."""


class NewKey(Key):
    """A key as it is created. No other record holds the key itself."""

    key: str = Field(repr=False)
    sign_in_url: str | None = Field(default=None, repr=False)

    def linked_to(self, gateway_url: str | None) -> Self:
        # The key goes in the fragment, which a browser sends to no server and so into no log.
        link = gateway_url and f"{gateway_url}/sign-in#key={self.key}"
        return self.model_copy(update={"sign_in_url": link})
