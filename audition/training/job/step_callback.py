"""Seeds each training step, reports its loss, and stores the trainer's checkpoints."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from audition.base.errors import PermanentError, TransientError
from audition.storage.folder import remove_folder
from audition.training.job.checkpoints import Checkpoints, History
from audition.training.job.progress_log import TrainingLog
from audition.training.reports import LossPoint, Measures

_MAX_STEP_LINES = 100


class StepCallback(TrainerCallback):
    def __init__(self, log: TrainingLog, checkpoints: Checkpoints, before: Measures) -> None:
        self._log, self._checkpoints, self._before = log, checkpoints, before

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.save_steps = args.save_steps  # A checkpoint brings back the interval that it had.

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A resumed run then drops out the same units, with no state to carry for each rank.
        torch.manual_seed(hash((args.seed, state.global_step, args.process_index)) % 2**63)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._log.advance(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if (loss := given["logs"].get("loss")) is None:
            return
        step, curve = state.global_step, self._log.progress.curve
        refuse_diverged(loss, step)
        if not args.fp16:  # There, overflows are how the loss scale is found.
            refuse_diverged(given["logs"].get("grad_norm", 0.0), step)
        curve.append(LossPoint(step=step, loss=loss))
        if len(curve) % math.ceil(state.max_steps / state.logging_steps / _MAX_STEP_LINES) == 0:
            self._log.say(f"Step {step} of {state.max_steps}: loss {loss:.4f}.")

    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        step = state.global_step
        folder = Path(args.output_dir, f"checkpoint-{step}")
        trained = (weight for weight in given["model"].parameters() if weight.requires_grad)
        refuse_diverged(sum(weight.detach().float().sum().item() for weight in trained), step)
        if state.is_world_process_zero:
            history = History(step=step, before=self._before, curve=self._log.progress.curve)
            try:
                self._checkpoints.save(folder, history)
                self._log.say(f"Saved the checkpoint of step {step}.")
            except TransientError as error:
                self._log.say(f"Going on without a checkpoint of step {step}. {error.message}")
        remove_folder(folder)


def refuse_diverged(value: float, step: int) -> None:
    if math.isfinite(value):
        return
    if not step:
        raise PermanentError(
            "training_diverged",
            "The base's loss is NaN or infinite before any training.",
            "Some models overflow in float16, which a T4 or V100 trains in: use a GPU that has "
            "bfloat16. Otherwise, choose another base.",
        )
    raise PermanentError(
        "training_diverged",
        f"The loss, its gradient or the adapter is NaN or infinite at step {step}.",
        "Lower `optimizer.learning_rate`, or add `optimizer.warmup_steps`.",
    )
