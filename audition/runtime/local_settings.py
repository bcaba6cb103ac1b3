"""The settings of services that run on this machine. The local services block stores them."""

from pydantic import Field

from audition.runtime.parking_settings import ParkingSettings
from audition.serving.spec import EngineOptions

LOCAL_BLOCK = "audition-local-services"


class LocalSettings(ParkingSettings, EngineOptions):
    threads: int | None = Field(
        default=None, ge=1, description="CPU threads for each service. Left out: one for each core."
    )
