"""Where services run: on Kubernetes once its block is saved, and else on this machine."""

from typing import TYPE_CHECKING, Any, ClassVar

from filelock import FileLock
from prefect.blocks.core import Block

from audition.base.home import Home
from audition.blocks.policies import SlurmJobs
from audition.blocks.settings import Settings, is_saved
from audition.blocks.storage import current_storage
from audition.checkpoint.checking.placement import Footprint
from audition.records import Placement
from audition.runtime import Jobs, LocalJobs, LocalRuntime
from audition.runtime.launchers.local import LocalLauncher
from audition.runtime.launchers.protocol import Launcher, unavailable
from audition.runtime.launchers.slurm import SlurmLauncher
from audition.runtime.local_settings import LOCAL_BLOCK, LocalSettings
from audition.runtime.parking_settings import ParkingSettings
from audition.runtime.settings import CLUSTER_BLOCK
from audition.serving.spec import EngineOptions
from audition.storage.node_cache import CacheSpec
from audition.submission import Submission

if TYPE_CHECKING:
    from audition.blocks.kserve import KServeServices

_FREE_SHARE = 0.05


class LocalServices(Settings, Block, LocalSettings):
    """Runs each chat service as a process on this machine, on loopback."""

    _block_type_name = "Audition Local Services"
    _block_type_slug = LOCAL_BLOCK

    on_cluster: ClassVar[bool] = False
    """The one answer, inside a flow, to whether it runs on Kubernetes."""
    gives_head_start: ClassVar[bool] = False
    gpu_budget: ClassVar[None] = None
    namespace: ClassVar[str] = ""

    def measuring_alone(self) -> FileLock:
        """Return the lock that keeps evaluations and profiles from slowing each other down."""
        # A file's lock goes with its process. Prefect's would outlast a killed holder by minutes.
        return FileLock(Home.locate().root / "measuring.lock")

    def runtime(self) -> LocalRuntime:
        cache = self.node_cache() if self.node_cache_gb else None
        return LocalRuntime(
            Home.locate(), self.threads, lambda: current_storage().key_variables(), cache
        )

    def node_cache(self) -> CacheSpec:
        folder, limit = Home.locate().node_cache, int(self.node_cache_gb * 1e9)
        return CacheSpec(folder=folder, limit_bytes=limit, free_share=_FREE_SHARE)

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

    @property
    def parking(self) -> ParkingSettings:
        return self

    def process_settings(self, placement: Placement | None) -> object:
        """Return what a service is started with, beside its spec. A change needs a new service."""
        return self.threads

    def spec_fields(self) -> dict[str, Any]:
        """Return the operator's part of a service's spec."""
        return {name: getattr(self, name) for name in EngineOptions.model_fields}


def current_services() -> "LocalServices | KServeServices":
    if not is_saved(CLUSTER_BLOCK):
        return LocalServices.current()
    from audition.blocks.kserve import KServeServices

    return KServeServices.current()
