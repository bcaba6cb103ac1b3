from contextlib import nullcontext
from typing import Any, ClassVar

from prefect.blocks.core import Block
from prefect_kubernetes.credentials import KubernetesCredentials
from pydantic import Field

from audition.blocks.cluster import KubernetesCluster
from audition.blocks.settings import Settings
from audition.records import Placement
from audition.runtime import Jobs, Runtime
from audition.runtime.deployments import DeploymentRuntime
from audition.runtime.kserve import KServeRuntime
from audition.runtime.kubernetes_jobs import KubernetesJobs
from audition.runtime.launchers.kubernetes import KubernetesLauncher
from audition.runtime.launchers.protocol import unavailable
from audition.runtime.parking_settings import ParkingSettings
from audition.runtime.settings import CLUSTER_BLOCK, START_SETTINGS, ClusterSettings
from audition.serving.spec import EngineOptions


class KServeServices(Settings, Block, ClusterSettings):
    """Runs services on Kubernetes. Once saved, it takes the place of local services."""

    _block_type_name = "Audition KServe Services"
    _block_type_slug = CLUSTER_BLOCK

    on_cluster: ClassVar[bool] = True

    credentials: KubernetesCredentials | None = Field(
        default=None, description="Left out: the service account of the flow's pod."
    )

    def measuring_alone(self) -> nullcontext[None]:
        return nullcontext()

    def cluster(self) -> KubernetesCluster:
        return KubernetesCluster(self.credentials or KubernetesCredentials(), self.namespace)

    def runtime(self) -> Runtime:
        kind = DeploymentRuntime if self.services.mode == "Deployment" else KServeRuntime
        return kind(self.cluster(), self)

    def jobs(self) -> Jobs:
        return KubernetesJobs(self.cluster(), self)

    def launcher(self, name: str | None = None) -> KubernetesLauncher:
        if name not in (None, "kubernetes"):
            reason = f"`launcher` is {name}, and this installation's flows run in pods"
            raise unavailable(reason, "Leave `launcher` out.")
        return KubernetesLauncher(self.cluster(), self)

    def gpus_held(self, placement: Placement | None) -> int:
        """Return how many GPUs a chat service counts for in the budget."""
        return placement.gpu_count * self.services.max_replicas if placement else 0

    @property
    def gives_head_start(self) -> bool:
        return self.services.head_start

    @property
    def parking(self) -> ParkingSettings:
        return self.services

    def process_settings(self, placement: Placement | None) -> object:
        """Return what a service is started with, beside its spec. A change needs a new service."""
        card = placement and self.gpu_class(placement.gpu_class).model_dump_json()
        of_pods = {"namespace", "image_pull_secrets", "runtime_class_name", "simulated_gpus"}
        own = self.services.model_dump_json(
            exclude={*ParkingSettings.model_fields, *START_SETTINGS}
        )
        return own, card, [getattr(self, name) for name in sorted(of_pods)], self.cluster_domain

    def spec_fields(self) -> dict[str, Any]:
        return self.services.model_dump(include={"engine", *EngineOptions.model_fields})
