"""The sections of `audition config`: each one's block, its fields, and when a change applies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from pydantic import BaseModel, Field, create_model

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.limits import LIMITS_BLOCK, Limits
from audition.checkpoint.reading.settings import HUB_BLOCK, HubSettings
from audition.inputs.fields import Typed, Url
from audition.reconciling.policy import RECONCILE_BLOCK, Reconciling
from audition.runtime.launchers.slurm_request import SLURM_BLOCK, SlurmSettings
from audition.runtime.local_settings import LOCAL_BLOCK, LocalSettings
from audition.runtime.parking_settings import ParkingSettings
from audition.runtime.settings import CLUSTER_BLOCK, START_SETTINGS
from audition.scoring.embedded import Classifiers
from audition.scoring.endpoint import KeyedEndpoint
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation, Profiling
from audition.setup.credentials import AwsFields, KubernetesAccessFields
from audition.setup.installation import BucketName, KubernetesSection, Region
from audition.storage.settings import FOLDER_BLOCK, S3_BLOCK, BucketSettings, FolderSettings
from audition.submission.policy import POLICY_BLOCK, Policy

FieldPath = tuple[str, ...]

ENDPOINT_URL = "credentials.aws_client_parameters.endpoint_url"
REGION = "credentials.region_name"

_DEPLOY = "at the next deploy"
_SERVICE = "at the next deploy; a running service keeps its settings until `audition redeploy`"
_PARKING = dict.fromkeys(ParkingSettings.model_fields, "now, as services end their stay")
_STARTS = dict.fromkeys(START_SETTINGS, "to services that start from here on")
_RUN = "at the next run"
_EVALUATION = "at the next run of evaluate"
_FINETUNE = "at the next run of finetune"


@dataclass(frozen=True, eq=False)
class Section:
    name: str
    slug: str
    """The type of the block that stores it."""
    fields: type[BaseModel]
    applies: str
    applies_to: Mapping[str, str] = field(default_factory=dict)
    """When a change applies, for the fields of which `applies` is not true."""
    switch: str | None = None
    """For a block that need not exist: the field that creates it, and deletes it when cleared."""
    within: FieldPath = ()
    """Where the section lies in its block, if it is only a part of it."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The set-up file's names for fields that lie deeper in the block."""
    stricter: Mapping[str, Any] = field(default_factory=dict)
    """The set-up file's types for the fields of which it asks more than the block does."""

    @cached_property
    def model(self) -> type[Typed]:
        """The block's fields, checked as those of the set-up file are."""
        if issubclass(self.fields, Typed):
            return self.fields
        bases = (Typed, self.fields)
        return cast("type[Typed]", create_model(self.fields.__name__, __base__=bases))

    @property
    def block_name(self) -> str:
        """The name of the section that is its whole block."""
        return KUBERNETES.name if self.within else self.name

    def when_applied(self, path: FieldPath) -> str:
        return (_PARKING | _STARTS).get(path[-1]) or self.applies_to.get(path[0], self.applies)


class _Bucket(BucketSettings):
    credentials: AwsFields = Field(default_factory=AwsFields)


class _Cluster(KubernetesSection):
    credentials: KubernetesAccessFields | None = None


POLICY = Section("policy", POLICY_BLOCK, Policy, _DEPLOY, {"train_deadline_seconds": _FINETUNE})
FOLDER = Section(
    "storage",
    FOLDER_BLOCK,
    FolderSettings,
    _RUN,
    {"path": f"{_DEPLOY}; stored models stay where they lie"},
)
BUCKET = Section(
    "storage",
    S3_BLOCK,
    _Bucket,
    _RUN,
    dict.fromkeys(("bucket", "prefix"), f"{_DEPLOY}; stored models stay where they lie"),
    switch="bucket",
    aliases={"endpoint_url": ENDPOINT_URL, "region": REGION},
    stricter={"bucket": BucketName, ENDPOINT_URL: Url, REGION: Region},
)
KUBERNETES = Section(
    "kubernetes",
    CLUSTER_BLOCK,
    _Cluster,
    _DEPLOY,
    {
        "services": _SERVICE,
        "gpu_classes": _SERVICE,
        "gpu_budget": "now, also to deploys that are waiting; only parking stops a service for it",
        "training": _FINETUNE,
        "credentials": _RUN,
        "pod_start_deadline_seconds": _RUN,
    },
)
EVALUATION = Section(
    "evaluation",
    EVALUATION_BLOCK,
    Evaluation,
    _EVALUATION,
    {"after_deploy": _DEPLOY, "topics": f"{_EVALUATION}, and a floor applies to battles now"},
)
JUDGE = Section("judge", "audition-endpoint-judge", KeyedEndpoint, _EVALUATION, switch="base_url")
RETIREMENT = Section(
    "retirement",
    RETIREMENT_BLOCK,
    Retirement,
    "at the next run of auto-deactivate",
    {
        "retention_hours": "at the next run of reconcile",
        "pinned": "to parking now, and at the next run of auto-deactivate",
    },
)

# Of two with one name, the later is in use once its block is saved.
SECTIONS = (
    POLICY,
    Section("services", LOCAL_BLOCK, LocalSettings, _SERVICE, _PARKING),
    replace(KUBERNETES, name="services", within=("services",)),
    KUBERNETES,
    FOLDER,
    BUCKET,
    Section("hub", HUB_BLOCK, HubSettings, _RUN, stricter={"endpoint": Url}),
    EVALUATION,
    JUDGE,
    Section("embedded_judges", "audition-embedded-judges", Classifiers, _EVALUATION),
    Section(
        "profiler",
        "audition-profiler",
        Profiling,
        "at the next run of profile",
        {"after_deploy": _DEPLOY},
    ),
    RETIREMENT,
    Section("reconcile", RECONCILE_BLOCK, Reconciling, "at the next run of reconcile"),
    Section(
        "gateway",
        LIMITS_BLOCK,
        Limits,
        "now",
        {"session_hours": "now, to browsers that sign in from here on"},
    ),
    Section("slurm", SLURM_BLOCK, SlurmSettings, _FINETUNE),
)
SECTION_NAMES = tuple(dict.fromkeys(section.name for section in SECTIONS))

SavedValues = Mapping[str, Mapping[str, Any]]
"""The values of the saved blocks, by their types' slugs."""


def sections_in_use(saved: SavedValues) -> dict[str, Section]:
    """Return the sections by name. Only a cluster has `kubernetes`."""
    unused = {KUBERNETES.slug, BUCKET.slug} - saved.keys()
    return {section.name: section for section in SECTIONS if section.slug not in unused}
