"""The operator's settings, as Prefect blocks. Flows read the one of each type named `default`."""

from importlib import import_module
from typing import TYPE_CHECKING

from audition.blocks.credentials import HubCredentials
from audition.blocks.judges import EmbeddedJudges, EndpointJudge
from audition.blocks.policies import (
    DeployPolicy,
    EvaluationSettings,
    GatewayLimits,
    ProfilerSettings,
    ReconcilePolicy,
    RetirementPolicy,
    SlurmJobs,
)
from audition.blocks.services import LocalServices
from audition.blocks.services import current_services as current_services
from audition.blocks.storage import FolderStorage
from audition.blocks.storage import current_storage as current_storage

if TYPE_CHECKING:
    from audition.blocks.kserve import KServeServices
    from audition.blocks.s3 import S3Storage

# The types that have a default for every field, and so need no setting up.
BLOCK_TYPES = (
    DeployPolicy,
    EmbeddedJudges,
    EvaluationSettings,
    ProfilerSettings,
    FolderStorage,
    HubCredentials,
    LocalServices,
    GatewayLimits,
    ReconcilePolicy,
    RetirementPolicy,
    SlurmJobs,
)

__all__ = [
    "BLOCK_TYPES",
    "DeployPolicy",
    "EmbeddedJudges",
    "EndpointJudge",
    "EvaluationSettings",
    "FolderStorage",
    "GatewayLimits",
    "HubCredentials",
    "KServeServices",
    "LocalServices",
    "ProfilerSettings",
    "ReconcilePolicy",
    "RetirementPolicy",
    "S3Storage",
    "SlurmJobs",
]


def __getattr__(name: str) -> object:
    # Lazy: prefect-aws and prefect-kubernetes take seconds to import, at every flow run.
    if module := {"KServeServices": "kserve", "S3Storage": "s3"}.get(name):
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
