"""The operator's settings, as Prefect blocks. Flows read the one of each type named `default`."""

from audition.blocks.credentials import HubCredentials
from audition.blocks.policy import DeployPolicy
from audition.blocks.runtime import LocalServices
from audition.blocks.storage import FolderStorage

BLOCK_TYPES = (DeployPolicy, FolderStorage, HubCredentials, LocalServices)

__all__ = ["BLOCK_TYPES", "DeployPolicy", "FolderStorage", "HubCredentials", "LocalServices"]
