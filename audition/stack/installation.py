"""The set-up file: all that tells one installation from another, and no secret."""

from pathlib import Path

from pydantic import Field

from audition.policy import Policy
from audition.runtime.settings import ClusterSettings
from audition.submission.document import read_fields
from audition.submission.fields import Typed, validated

# No user and password, which would end up in manifests.
_URL = r"^https?://[^\s@]+$"


class StorageSection(Typed):
    bucket: str = Field(pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    prefix: str | None = Field(None, pattern=r"^[\w-][\w.-]*(/[\w-][\w.-]*)*$")
    endpoint_url: str | None = Field(None, pattern=_URL)
    region: str | None = Field(None, pattern=r"^[a-zA-Z0-9-]+$")

    def under(self, folder: str) -> str:
        return f"{self.prefix}/{folder}" if self.prefix else folder


class KubernetesSection(Typed, ClusterSettings):
    pass


class PolicySection(Typed, Policy):
    pass


class HubSection(Typed):
    endpoint: str | None = Field(None, pattern=_URL)


class Installation(Typed):
    storage: StorageSection
    kubernetes: KubernetesSection | None = None
    policy: PolicySection = Field(default_factory=PolicySection)
    hub: HubSection = Field(default_factory=HubSection)


def read_installation(path: Path) -> Installation:
    return validated(Installation, read_fields(path))
