"""The settings of services that run on this machine. The local services block stores them."""

from pydantic import Field

from audition.runtime.parking_settings import ParkingSettings
from audition.serving.spec import EngineOptions

LOCAL_BLOCK = "audition-local-services"


class LocalSettings(ParkingSettings, EngineOptions):
    threads: int | None = Field(
        default=None, ge=1, description="CPU threads for each service. Left out: one for each core."
    )
    node_cache_gb: float = Field(
        default=50,
        ge=0,
        le=100_000,
        description="Disk for copies of an S3 store's artifacts, in AUDITION_HOME/node-cache, so "
        "that a redeploy or a wake downloads nothing. 0 keeps none.",
    )
