from typing import Any

from filelock import FileLock
from prefect.blocks.core import Block
from pydantic import Field

from audition.base.home import Home
from audition.blocks.settings import Settings
from audition.checkpoint.checking.placement import Footprint
from audition.records import Placement
from audition.runtime import Jobs, LocalJobs, LocalRuntime, Runtime
from audition.serving.spec import OPERATORS_FIELDS, PREFIX_CACHE_MB
from audition.submission import Submission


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
    exact: bool = Field(
        default=False, description="Work in float32 on a CPU, never in 16 bits. Slower."
    )
    prefix_cache_mb: int = Field(
        default=PREFIX_CACHE_MB,
        ge=0,
        description="Memory for recent prompts, for the model and again for its reward model.",
    )
    threads: int | None = Field(
        default=None, ge=1, description="CPU threads for each service. Left out: one for each core."
    )

    @property
    def gpu_budget(self) -> None:
        return None

    @property
    def shares_one_machine(self) -> bool:
        return True

    def measuring_alone(self) -> FileLock:
        # A file's lock goes with its process. Prefect's would outlast a killed holder by minutes.
        return FileLock(Home.locate().root / "measuring.lock")

    def runtime(self) -> Runtime:
        from audition.blocks.current import current_storage

        return LocalRuntime(Home.locate(), self.threads, lambda: current_storage().key_variables())

    def jobs(self) -> Jobs:
        return LocalJobs(Home.locate())

    def place(self, footprint: Footprint, submission: Submission) -> None:
        """A service takes whatever this machine has."""

    def gpus_held(self, placement: Placement | None) -> int:
        return 0

    def spec_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPERATORS_FIELDS}
