"""Checks that a resumed fine-tune has the settings that its run began with."""

from audition.base.errors import RefusedError, listed
from audition.submission.formatter import PRESETS
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec

_FREE = ("launcher", "checkpoint_steps", "submit")
# A stored spec has its preset's templates as they were then.
_VICUNA_WITHOUT_NAMES = PRESETS["vicuna"].model_copy(update={"memory_template": "{memory}\n\n"})


def resumed_settings(finetune: Finetune, saved: TrainingSpec) -> Finetune:
    """Return `finetune` with the run's own formatter, or refuse if a setting has changed."""
    finetune = finetune.resolved(saved.base.formatter)
    if (finetune.formatter, saved.formatter) == (PRESETS["vicuna"], _VICUNA_WITHOUT_NAMES):
        finetune = finetune.model_copy(update={"formatter": saved.formatter})
    before = dict(saved.finetune)
    if changed := [name for name, now in finetune if now != before[name] and name not in _FREE]:
        raise RefusedError(
            "cannot_resume",
            f"{saved.run_id} began with other settings, which its checkpoints depend on: "
            f"{listed(changed)}.",
            "Change only `launcher`, `checkpoint_steps` and `submit`, or start afresh.",
        )
    return finetune
