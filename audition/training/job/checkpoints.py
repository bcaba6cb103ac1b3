"""Keeps a run's last checkpoints in the store. One counts only once `steps.json` lists it."""

import json
from dataclasses import dataclass
from pathlib import Path

from audition.base.errors import PermanentError
from audition.checkpoint.recipe import Plain
from audition.storage.place import StorePlace
from audition.training.reports import LossPoint, Measures
from audition.training.spec import TrainingSpec

_KEPT = 2
_LIST, _HISTORY = "steps.json", "history.json"
_TRAINER_FILES = (
    "adapter_config.json",
    "adapter_model.safetensors",
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
    "trainer_state.json",
)


class History(Plain):
    """The measurements up to a checkpoint, which a resumed run carries on into its result."""

    step: int
    before: Measures
    curve: list[LossPoint]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    history: History


class Checkpoints:
    def __init__(self, spec: TrainingSpec, work: StorePlace) -> None:
        self._spec, self._place = spec, work / "checkpoints"

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, newest first."""
        return list(json.loads(self._place.read(_LIST) or b"[]"))

    def save(self, folder: Path, history: History) -> None:
        (folder / _HISTORY).write_text(history.model_dump_json(), encoding="utf-8")
        files = [folder / name for name in (*_TRAINER_FILES, _HISTORY) if (folder / name).exists()]
        known, place = self.steps(), self._place / str(history.step)
        place.delete()
        place.publish(files, self._spec.key, "checkpoint")
        kept = [history.step, *(step for step in known if step < history.step)][:_KEPT]
        self._place.write(_LIST, json.dumps(kept))
        for step in set(known).difference(kept):
            (self._place / str(step)).delete()

    def last(self, scratch: Path) -> Checkpoint | None:
        """Fetch the newest checkpoint that is intact and was made with these settings."""
        for step in self.steps():
            place = self._place / str(step)
            if not place.holds(self._spec.key):
                continue
            try:
                folder = place.fetch(self._spec.store, scratch / f"resumed-{step}")
            except PermanentError as error:
                if error.code != "artifact_corrupt":
                    raise
                continue
            return Checkpoint(folder, History.model_validate_json((folder / _HISTORY).read_bytes()))
        return None
