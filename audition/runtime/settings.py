"""The operator's description of a cluster, in the set-up file and in the KServe block."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from audition.base.errors import PlatformError, RefusedError
from audition.base.naming import MAX_NAMESPACE_LENGTH
from audition.checkpoint.checking.placement import Footprint, place
from audition.inputs.fields import Typed, Url, mistake, spelt
from audition.records import Placement
from audition.runtime.parking_settings import ParkingSettings
from audition.serving.spec import DEFAULT_BATCH_CANDIDATES, PREFIX_CACHE_MB, EngineName
from audition.submission import Submission
from audition.submission.generation import BEST_OF_WITH_REWARD

GPU_RESOURCE = "nvidia.com/gpu"
CLUSTER_BLOCK = "audition-kserve-services"
READ_ONLY_SECRET = "audition-storage-read"
START_SETTINGS = ("head_start", "node_cache_claim", "node_cache_gb")
"""Those of `services` that only speed a start up, and so never call for another service."""

_VLLM_MAX_TEMPERATURE = 2
_GIGABYTES = {
    "G": 1,
    "GB": 1,
    "Gi": 2**30 / 1e9,
    "GiB": 2**30 / 1e9,
    "Mi": 2**20 / 1e9,
    "MiB": 2**20 / 1e9,
}
_STAY_ON_THE_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def _as_text(value: Any) -> Any:
    """A label's value is text, also where YAML reads it as true or as a number."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _in_units(units: dict[str, float]) -> BeforeValidator:
    """Takes an amount as Kubernetes spells it, too: 250m, 16Gi."""

    def parse(value: Any) -> Any:
        found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([A-Za-z]+)", str(value).strip())
        return float(found[1]) * units[found[2]] if found and found[2] in units else value

    return BeforeValidator(parse)


_Value = Annotated[str, BeforeValidator(_as_text)]
_LabelValue = Annotated[
    _Value,
    spelt(
        r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?",
        "a label's value",
        "Copy it from `kubectl get nodes --show-labels`; it has no spaces.",
    ),
]
_Cores = Annotated[float, _in_units({"m": 0.001}), Field(gt=0, le=512)]
# The upper bounds catch a figure in megabytes.
_Gigabytes = Annotated[float, _in_units(_GIGABYTES), Field(gt=0, le=2000)]
_Annotations = dict[str, _Value]
# KServe's names before 0.16. Refused, RawDeployment would be taken to mean Deployment.
_OLD_MODES = {"RawDeployment": "Standard", "Serverless": "Knative"}
_Mode = Annotated[
    Literal["Standard", "Knative", "Deployment"],
    BeforeValidator(lambda name: _OLD_MODES.get(str(name), name)),
]
_NAME = ("a Kubernetes name", "Use lower-case letters, digits and dashes.")
_Label = Annotated[str, spelt(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", *_NAME)]
_Name = Annotated[str, spelt(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", *_NAME)]
_Image = Annotated[
    str, spelt(r"(?!.*://)\w[\w.:/@-]*", "an image's name", "Write it as REGISTRY/NAME:TAG.")
]


class Toleration(Typed):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: _LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    tolerationSeconds: int | None = None

    @model_validator(mode="after")
    def _is_one_that_kubernetes_takes(self) -> Self:
        if self.value if self.operator == "Exists" else not self.key:
            raise mistake(
                "is not a toleration", "Give a key and a value, or `operator: Exists` and no value."
            )
        return self


def _gpu_taint() -> list[Toleration]:
    return [Toleration(key=GPU_RESOURCE, operator="Exists", effect="NoSchedule")]


class Nodes(Typed):
    node_selector: dict[str, _LabelValue] = Field(
        default_factory=dict, description="Labels that a node must have."
    )
    tolerations: list[Toleration] = Field(default_factory=list, description="Taints to tolerate.")

    def toleration_specs(self) -> list[dict[str, Any]]:
        return [each.model_dump(exclude_none=True) for each in self.tolerations]


class GpuClass(Nodes):
    """A kind of card that services may run on."""

    name: _Value = Field(min_length=1, description="What submitters give as gpu_class.")
    memory_gb: _Gigabytes = Field(description="One card's memory, as it is sold: 24, 80.")
    per_node: int = Field(8, ge=1, description="The most cards that one node has.")
    tolerations: list[Toleration] = Field(default_factory=_gpu_taint)


class FlowPods(Nodes):
    """The pods of the audition-cpu pool."""

    image: _Image = Field(description="The flows image.")
    cpu: _Cores = Field(0.25, description="Cores requested; also written as 250m.")
    memory_gb: _Gigabytes = Field(2, description="Memory for each run; also written as 16Gi.")
    annotations: _Annotations = Field(default_factory=dict, description="The pods' annotations.")


class ConvertPods(Nodes):
    """The pods of the audition-gpu pool."""

    image: _Image = Field(description="The convert image.")
    gpus: int = Field(1, ge=0, description="GPUs for each conversion. With 0 it runs on the CPU.")
    cpu: _Cores = Field(4, description="Cores requested.")
    memory_gb: _Gigabytes = Field(
        16,
        description="Working memory. Scratch that is kept in memory is added, and so is twice the "
        "download for gptq-w4.",
    )
    max_memory_scratch_gb: Annotated[float, _in_units(_GIGABYTES)] = Field(
        32,
        ge=0,
        description="The largest scratch (download, artifact and 2 GB) to keep in memory. More "
        "goes on the node's disk.",
    )
    annotations: _Annotations = Field(
        default_factory=_STAY_ON_THE_NODE.copy, description="The pods' annotations."
    )
    at_once: int = Field(2, ge=1, description="Conversions that run at once.")
    tolerations: list[Toleration] = Field(default_factory=_gpu_taint)


class TrainingPods(Nodes):
    """The pods of a fine-tune's Job, one for each of its nodes."""

    image: _Image | None = Field(
        default=None, description="The image to train in. Left out: the convert image."
    )
    gpus: Literal[0, 1] = Field(default=1, description="GPUs for each process; 0 uses the CPU.")
    cpu: _Cores = Field(default=4, description="Cores requested, for each process.")
    memory_gb: _Gigabytes = Field(default=32, description="Host memory, for each process.")
    hub_secret: _Name = Field(
        default="audition-hub", description="A Secret whose `token` reads private base models."
    )
    annotations: _Annotations = Field(
        default_factory=_STAY_ON_THE_NODE.copy, description="The pods' annotations."
    )
    tolerations: list[Toleration] = Field(default_factory=_gpu_taint)


class ServicePods(Typed, ParkingSettings):
    """The pods of each service."""

    image: _Image = Field(description="The serving image.")
    engine: EngineName = Field(
        "vllm",
        description="What generates replies. `torch` uses one GPU, and unpacks the weights, which "
        "placement does not allow for.",
    )
    mode: _Mode = Field(
        "Standard", description="KServe's mode, or `Deployment` on a cluster without KServe."
    )
    cpu: _Cores = Field(4, description="Cores requested for each GPU. It may burst to twice that.")
    memory_gb: _Gigabytes = Field(16, description="The machine's memory, for each GPU.")
    annotations: _Annotations = Field(default_factory=dict, description="The pods' annotations.")
    min_replicas: int = Field(1, ge=1, description="The fewest replicas.")
    max_replicas: int = Field(
        1, ge=1, description="The most replicas. The GPU budget counts this many."
    )
    prometheus_url: Url | None = Field(
        None,
        description="The Prometheus from which KEDA reads open requests, to scale in `Standard` "
        "mode.",
    )
    max_batch_candidates: int | None = Field(
        None,
        ge=1,
        description="Candidates generated at once. Left out: what vLLM's cache holds, from 64 up.",
    )
    max_queued_requests: int = Field(
        16, ge=0, description="Requests of one submission that may wait; more get 429."
    )
    exact: bool = Field(False, description="On a CPU, torch works in float32, never in 16 bits.")
    prefix_cache_mb: int = Field(
        PREFIX_CACHE_MB, ge=0, description="Host memory for each torch model's recent prompts."
    )
    storage_secret: _Name = Field(
        READ_ONLY_SECRET, description="The Secret with keys that can only read the store."
    )
    head_start: bool = Field(
        True,
        description="While a model is converted, a pod without GPUs pulls the serving image to a "
        "node that fits the service, and fills that node's cache.",
    )
    node_cache_claim: _Name | None = Field(
        None,
        description="`audition-node-cache`, once the component node-cache is applied. Left out: "
        "nodes keep no artifacts.",
    )
    node_cache_gb: Annotated[float, _in_units(_GIGABYTES)] = Field(
        200, gt=0, le=100_000, description="Disk that each node's cache of artifacts may take."
    )

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        # KServe's schema would take them either way round.
        if self.min_replicas > self.max_replicas:
            raise mistake("has min_replicas above max_replicas", "Raise `max_replicas`.")
        return self


class ClusterSettings(BaseModel):
    namespace: _Label = Field(
        default="audition",
        max_length=MAX_NAMESPACE_LENGTH,
        description="Where everything runs. One installation to a namespace.",
    )
    flows: FlowPods
    convert: ConvertPods
    services: ServicePods
    training: TrainingPods = Field(default_factory=TrainingPods)
    gpu_classes: list[GpuClass] = Field(min_length=1, description="The cards for services.")
    gpu_budget: int | None = Field(
        default=None,
        ge=1,
        description="GPUs that services and profilers may hold in all. Left out: no limit.",
    )
    image_pull_secrets: list[_Name] = Field(
        default_factory=list, description="Secrets that give access to the images."
    )
    runtime_class_name: _Name | None = Field(
        default=None,
        description="The RuntimeClass of pods that get GPUs, such as `nvidia` on k3s and Talos.",
    )
    simulated_gpus: bool = Field(
        default=False,
        description="The GPUs exist only for the scheduler, as in a rehearsal cluster. A pod that "
        "finds none then works on the CPU, and does not fail.",
    )
    cache_claim: _Name | None = Field(
        default=None,
        description="A ReadWriteMany volume claim for downloads, so that a retry keeps them.",
    )
    pod_start_deadline_seconds: float = Field(
        default=600,
        gt=0,
        description="How long a pod may lack a node, its image or a volume. Allow for your "
        "autoscaler.",
    )
    finished_job_ttl_seconds: int = Field(
        default=120, ge=10, description="How long a finished Job and its pod's log are kept."
    )
    cluster_domain: _Name = Field(default="cluster.local", description="The cluster's DNS domain.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.gpu_budget and self.gpu_budget < self.services.max_replicas:
            raise mistake("has a `gpu_budget` below `max_replicas`", "Raise the budget.")
        if len({card.name for card in self.gpu_classes}) < len(self.gpu_classes):
            raise mistake("has two `gpu_classes` of one name", "Give each its own.")
        return self

    def gpu_class(self, name: str) -> GpuClass:
        if card := next((each for each in self.gpu_classes if each.name == name), None):
            return card
        raise PlatformError(
            "no_gpu_fits",
            f"The service was placed on the GPU class {name}, which is no longer offered.",
            "Redeploy, which places it again.",
        )

    def place(self, footprint: Footprint, submission: Submission) -> Placement:
        services, limits = self.services, []
        if services.engine == "torch":
            limits.append(1)
        elif (temperature := submission.generation_params.temperature) > _VLLM_MAX_TEMPERATURE:
            raise RefusedError(
                "invalid_field",
                f"`temperature` is {temperature:g}, and vLLM, which would serve the model, takes "
                f"at most {_VLLM_MAX_TEMPERATURE}.",
                "Lower `temperature`.",
            )
        if self.gpu_budget:
            limits.append(self.gpu_budget // services.max_replicas)
        # Fewer candidates need no more cards: vLLM queues the requests whose cache does not fit.
        best_of = submission.generation_params.best_of or 1
        batch = services.max_batch_candidates or DEFAULT_BATCH_CANDIDATES
        return place(
            footprint,
            self.gpu_classes,
            requests=max(1, batch // max(best_of, BEST_OF_WITH_REWARD)),
            best_of=best_of,
            gpu_class=submission.gpu_class,
            gpu_count=submission.gpu_count,
            most_gpus=min(limits, default=None),
        )
