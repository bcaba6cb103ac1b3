"""The settings that switch parking on. Both kinds of services block have them."""

from pydantic import BaseModel, Field


class ParkingSettings(BaseModel):
    max_running: int | None = Field(
        default=None,
        ge=1,
        description="The most services that run at once. The others are parked, and take turns. "
        "A battle needs two models running. Left out: no limit.",
    )
    idle_minutes: float | None = Field(
        default=None,
        gt=0,
        le=1e7,
        description="Park a service that has had no user for this long. Left out: never.",
    )

    @property
    def parks(self) -> bool:
        return self.max_running is not None or self.idle_minutes is not None
