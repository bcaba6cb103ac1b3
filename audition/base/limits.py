"""What the gateway allows its callers. The gateway block stores it, and shows these in the UI."""

from pydantic import BaseModel, Field

LIMITS_BLOCK = "audition-gateway"


class Limits(BaseModel):
    max_body_bytes: int = Field(
        default=256 * 1024, ge=1024, le=1 << 20, description="The largest body of a request."
    )
    requests_per_minute: int = Field(
        default=600, ge=1, description="For each developer's or admin's key."
    )
    voter_requests_per_minute: int = Field(
        default=6000, ge=1, description="For each voter's key, which a whole app may share."
    )
    failed_sign_ins_per_minute: int = Field(
        default=10, ge=1, description="Requests with a wrong key, for each address."
    )
    max_active_models: int = Field(
        default=3, ge=0, description="Pending and deployed submissions, for each developer."
    )
    chat_timeout_seconds: float = Field(
        default=120, gt=0, le=3600, description="How long a model has to reply."
    )
    session_hours: float = Field(
        default=7 * 24, gt=0, le=365 * 24, description="How long a browser stays signed in."
    )
