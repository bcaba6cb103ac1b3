"""Where services run: on KServe once that block is saved, and else on this machine."""

from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol, Self

from filelock import FileLock
from prefect.blocks.core import Block
from pydantic import Field

from audition.base.home import Home
from audition.blocks.policies import SlurmJobs
from audition.blocks.settings import Settings, is_saved
from audition.blocks.storage import current_storage
from audition.checkpoint.checking.placement import Footprint
from audition.records import Placement
from audition.runtime import Jobs, LocalJobs, LocalRuntime, Runtime
from audition.runtime.launchers.local import LocalLauncher
from audition.runtime.launchers.protocol import Launcher, unavailable
from audition.runtime.launchers.slurm import SlurmLauncher
from audition.serving.spec import OPERATORS_FIELDS, PREFIX_CACHE_MB
from audition.submission import Submission


class ServicesBlock(Protocol):
    """The block that says where services, conversions and training jobs run."""

    on_cluster: ClassVar[bool]
    """The one answer, inside a flow, to whether it runs on Kubernetes."""

    @property
    def gpu_budget(self) -> int | None: ...

    def reread(self) -> Self: ...

    def measuring_alone(self) -> AbstractContextManager[object]:
        """Return the lock that keeps evaluations and profiles from slowing each other down."""

    def runtime(self) -> Runtime: ...

    def jobs(self) -> Jobs: ...

    def launcher(self, name: str | None) -> Launcher: ...

    def place(self, footprint: Footprint, submission: Submission) -> Placement | None: ...

    def gpus_held(self, placement: Placement | None) -> int:
        """Return how many GPUs a chat service counts for in the budget."""

    def spec_fields(self) -> dict[str, Any]:
        """Return the operator's part of a service's spec."""


class LocalServices(Settings, Block):
    """Runs each chat service as a process on this machine, on loopback."""

    _block_type_name = "Audition Local Services"
    _block_type_slug = "audition-local-services"

    on_cluster: ClassVar[bool] = False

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

    def measuring_alone(self) -> FileLock:
        # A file's lock goes with its process. Prefect's would outlast a killed holder by minutes.
        return FileLock(Home.locate().root / "measuring.lock")

    def runtime(self) -> Runtime:
        return LocalRuntime(Home.locate(), self.threads, lambda: current_storage().key_variables())

    def jobs(self) -> Jobs:
        return LocalJobs(Home.locate())

    def launcher(self, name: str | None) -> Launcher:
        if name == "kubernetes":
            raise unavailable(
                "this installation is not set up for Kubernetes",
                "Run `audition setup` with a `kubernetes` section, or choose another `launcher`.",
            )
        if name == "slurm":
            return SlurmLauncher(SlurmJobs.current(), current_storage().scratch())
        return LocalLauncher(Home.locate(), current_storage().scratch())

    def place(self, footprint: Footprint, submission: Submission) -> None:
        """Choose no GPUs, since a service takes whatever this machine has."""

    def gpus_held(self, placement: Placement | None) -> int:
        return 0

    def spec_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPERATORS_FIELDS}


def current_services() -> ServicesBlock:
    if not is_saved("audition-kserve-services"):
        return LocalServices.current()
    from audition.blocks.kserve import KServeServices

    return KServeServices.current()
