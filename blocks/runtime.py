from prefect.blocks.core import Block
from pydantic import Field

from audition.blocks.settings import Settings
from audition.home import Home
from audition.runtime import LocalRuntime, Runtime


class LocalServices(Settings, Block):
    """Runs each chat service as a process on this machine, on loopback."""

    _block_type_name = "Audition Local Services"
    _block_type_slug = "audition-local-services"

    max_batch_candidates: int = Field(
        default=64, ge=1, description="Candidates generated at once, over all requests."
    )
    max_queued_requests: int = Field(
        default=16, ge=0, description="Requests that may wait. Any more are answered with 429."
    )
    threads: int | None = Field(
        default=None, ge=1, description="CPU threads for each service. Left out: one for each core."
    )

    def runtime(self) -> Runtime:
        return LocalRuntime(Home.locate(), self.threads)
