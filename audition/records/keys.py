"""The gateway's API keys."""

from datetime import datetime
from enum import StrEnum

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


class NewKey(Key):
    """A key as it is created. No other record holds the key itself."""

    key: str = Field(repr=False)
    sign_in_url: str | None = Field(default=None, repr=False)
