"""The limits that the gateway holds its callers to. The gateway block stores them."""

from pydantic import BaseModel, Field

LIMITS_BLOCK = "audition-gateway"


class Limits(BaseModel):
    max_body_bytes: int = Field(
        default=256 * 1024,
        ge=1024,
        le=1 << 20,
        description="The largest body of a request. It must arrive within 30 s.",
    )
    max_open_requests: int = Field(
        default=512,
        ge=1,
        description="The most requests that one gateway process works on or waits for, streams "
        "included. One more is answered 503 at once. Probes and `/metrics` are not counted.",
    )
    requests_per_minute: int = Field(
        default=600,
        ge=1,
        description="The rate for each developer's or admin's key, and each guest. Each gateway "
        "process counts its own, so replicas multiply it.",
    )
    voter_requests_per_minute: int = Field(
        default=6000,
        ge=1,
        description="The rate for each voter's or app's key, which many users may share.",
    )
    battles_per_minute: int = Field(
        default=1200, ge=1, description="The most battles that one key opens, for all its users."
    )
    user_battles_per_minute: int = Field(
        default=30,
        ge=1,
        description="The most battles of one `user_id` or one browser. Those that it refuses cost "
        "the key nothing.",
    )
    model_chats_per_minute: int | None = Field(
        default=None,
        ge=1,
        description="The most chats with one submission, from all keys. Battles do not count. Left "
        "out: only its queue limits them.",
    )
    voter_per_session: bool = Field(
        default=False,
        description="Count each sign-in of a browser as a new voter. Otherwise the browsers that "
        "share a key's name are one voter. Set it only if you trust everyone who has a key's link. "
        "An invite's guest is always one voter.",
    )
    failed_sign_ins_per_minute: int = Field(
        default=10,
        ge=1,
        description="Wrong keys and invites from one address. A right one still passes.",
    )
    max_active_models: int = Field(
        default=3, ge=0, description="The most pending and deployed submissions of one developer."
    )
    chat_timeout_seconds: float = Field(
        default=120, gt=0, le=3600, description="How long a model has to reply."
    )
    session_hours: float = Field(
        default=7 * 24, gt=0, le=365 * 24, description="How long a browser stays signed in."
    )
