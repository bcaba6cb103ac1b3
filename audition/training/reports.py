"""A training job's progress, result and failure, which it writes to the store for its flow."""

from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter

from audition.base.errors import Failure
from audition.checkpoint.recipe import Plain
from audition.storage import Store
from audition.storage.place import StorePlace
from audition.training.spec import TrainingSpec

TrainingStage = Literal["loading", "measuring", "training", "merging", "done"]

_FAILURE = TypeAdapter(Failure)


class LossPoint(Plain):
    step: int
    loss: float


class TrainingProgress(BaseModel):
    stage: TrainingStage = "loading"
    step: int = 0
    steps: int
    curve: list[LossPoint] = Field(default_factory=list)
    """The training loss so far, in at most about 500 points."""
    lines: list[str] = Field(default_factory=list)
    """The job's log. It only grows, also from one attempt to the next."""


class Measures(Plain):
    """The model's figures on the held-out examples. Only pairs have a margin and an accuracy."""

    loss: float
    margin: float | None = None
    accuracy: float | None = None


class TrainingResult(Plain):
    output_uri: str
    steps: int
    resumed_from: int | None
    """The checkpoint that the last attempt started from."""
    before: Measures
    after: Measures
    curve: list[LossPoint]
    adapter_digests: list[str]
    """A hash of the trained weights on each rank."""
    shards: int


class Reports:
    def __init__(self, place: StorePlace) -> None:
        self.place = place

    @classmethod
    def of(cls, spec: TrainingSpec, store: Store | None = None) -> "Reports":
        """Open a run's reports: through `store` in a flow, or by the environment in a job."""
        place = StorePlace.within(store, spec.work_uri) if store else None
        return cls(place or StorePlace.at(spec.work_uri, spec.store))

    def progress(self) -> TrainingProgress | None:
        data = self.place.read("progress.json")
        return TrainingProgress.model_validate_json(data) if data else None

    def result(self) -> TrainingResult | None:
        data = self.place.read("result.json")
        return TrainingResult.model_validate_json(data) if data else None

    def failure(self) -> Failure | None:
        """Return why the job failed. A job that was killed, or lost the store, leaves none."""
        data = (self.place / "failure").read("failure.json")
        return _FAILURE.validate_json(data) if data else None

    def record(self, report: TrainingProgress | TrainingResult | Failure) -> None:
        if isinstance(report, Failure):
            (self.place / "failure").write("failure.json", _FAILURE.dump_json(report).decode())
        else:
            name = "progress.json" if isinstance(report, TrainingProgress) else "result.json"
            self.place.write(name, report.model_dump_json())

    def forget_failure(self) -> None:
        (self.place / "failure").delete()

    def discard(self) -> None:
        """Delete the reports and the checkpoints. The output is elsewhere."""
        self.place.delete()
