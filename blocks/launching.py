"""The launcher that a fine-tune asks for, with the operator's settings."""

from audition.base.home import Home
from audition.blocks.current import current_storage
from audition.blocks.settings import is_saved
from audition.blocks.slurm import SlurmJobs
from audition.runtime.launchers.local import LocalLauncher
from audition.runtime.launchers.protocol import Launcher, unavailable
from audition.runtime.launchers.slurm import SlurmLauncher


def current_launcher(name: str | None) -> Launcher:
    if is_saved("audition-kserve-services"):
        if name not in (None, "kubernetes"):
            reason = f"`launcher` is {name}, and this installation's flows run in pods"
            raise unavailable(reason, "Leave `launcher` out.")
        from audition.blocks.kserve import KServeServices

        return KServeServices.current().launcher()
    if name == "kubernetes":
        raise unavailable(
            "this installation is not set up for Kubernetes",
            "Run `audition setup` with a `kubernetes` section, or choose another `launcher`.",
        )
    if name == "slurm":
        return SlurmLauncher(SlurmJobs.current(), current_storage().scratch())
    return LocalLauncher(Home.locate(), current_storage().scratch())
