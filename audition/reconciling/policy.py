"""The operator's say in `reconcile`. The block stores it, and shows these in the UI."""

from pydantic import BaseModel, Field

RECONCILE_BLOCK = "audition-reconcile"


class Reconciling(BaseModel):
    grace_minutes: float = Field(
        default=60, ge=0, le=1e7, description="How long something that nobody owns is left alone."
    )
    max_restarts: int = Field(
        default=3, ge=0, description="Times that a submission is started again before it is failed."
    )
    restart_window_hours: float = Field(
        default=6, gt=0, le=1e5, description="How far back those times are counted."
    )
