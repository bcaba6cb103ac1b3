"""The settings of `reconcile`. The reconcile block stores them."""

from pydantic import BaseModel, Field

RECONCILE_BLOCK = "audition-reconcile"


class Reconciling(BaseModel):
    grace_minutes: float = Field(
        default=60, ge=0, le=1e7, description="How long something that nobody owns is left alone."
    )
    max_restarts: int = Field(
        default=3,
        ge=0,
        description="How often a submission is restarted before it is failed. Your own redeploy "
        "resets the count.",
    )
    restart_window_hours: float = Field(
        default=6, gt=0, le=1e5, description="How far back restarts are counted."
    )
