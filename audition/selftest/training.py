"""Checks one step of a whole LoRA job against plain transformers' loss and gradients."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from safetensors.torch import load_file

from audition.checkpoint.reading.source import HubAccess
from audition.selftest.comparing import as_array, errors_found, within
from audition.selftest.models import TinyModels, reference
from audition.storage import FolderStore
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.place import StorePlace
from audition.training.base_model import check_base
from audition.training.data.preparing import HELD_OUT_FILE, TRAIN_FILE, prepare
from audition.training.job.run import TrainingJob
from audition.training.reading import read_finetune
from audition.training.reports import Reports
from audition.training.spec import TrainingSpec

_WORDS = ("tea", "rain", "the road", "a book", "the door", "night", "the sea", "bread")
_LEARNING_RATE = 2e-3
# In nats a token, by the base's bits. bfloat16 on a CPU is off by 0.004, and 8 bits by 0.015.
_LOSS_LIMITS = {None: 0.02, 8: 0.06}
# As a share of the step. The same two are off by 0.00015 and 0.0015.
_STEP_LIMITS = {None: 0.002, 8: 0.006}


def check_lora(models: TinyModels) -> str:
    return _check_step(models, None)


def check_lora_in_8_bits(models: TinyModels) -> str:
    return _check_step(models, 8)


def _check_step(models: TinyModels, bits: int | None) -> str:
    folder = models.folder / f"training-{bits}"
    spec = _spec(models.source(), bits, folder)
    reports = Reports.of(spec)
    TrainingJob(spec, reports, folder / "job").run()
    result = reports.result()
    assert result
    data, base = folder_of(spec.data.uri), reference(models.source())
    loss = _loss(base, data / TRAIN_FILE)
    loss.backward()
    adapter = load_file(folder / "job/adapter/adapter_model.safetensors")
    merged = _loss(reference(folder_of(spec.output_uri)), data / HELD_OUT_FILE)
    return errors_found(
        within("loss", abs(result.curve[0].loss - loss.item()), _LOSS_LIMITS[bits]),
        within("step", _step_error(adapter, base), _STEP_LIMITS[bits]),
        within("merged loss", abs(result.after.loss - merged.item()), _LOSS_LIMITS[bits]),
    )


def _spec(base: Path, bits: int | None, folder: Path) -> TrainingSpec:
    """Prepare a fine-tune that takes all of its examples in one step."""
    folder.mkdir()
    rows = (json.dumps({"data": [f"And {word}?", f"Yes, {word} is here."]}) for word in _WORDS)
    (folder / "rows.jsonl").write_text("\n".join(rows), encoding="utf-8")
    finetune = read_finetune(
        {
            "base_model": str(base),
            "dataset": str(folder / "rows.jsonl"),
            "held_out_share": 0.25,
            "load_in_bits": bits,
            "max_steps": 1,
            "lora": {"dropout": 0},
            "optimizer": {"learning_rate": _LEARNING_RATE, "batch_size": len(_WORDS)},
        }
    )
    store, pinned = FolderStore(folder / "store"), check_base(finetune, HubAccess())
    data = prepare(finetune, pinned, HubAccess(), StorePlace(store, "data"), folder)
    return TrainingSpec.of("selftest", finetune, pinned, data, store, StoreAddress())


def _loss(model: Any, examples: Path) -> Any:
    """Return the mean loss over the learnt tokens, taking one example at a time."""
    total, count = 0, 0
    for example in Dataset.from_file(str(examples)):
        ids, learnt = torch.tensor(example["input_ids"]), torch.tensor(example["learnt"][1:])
        predicted = model(ids[None, :-1]).logits[0].log_softmax(-1)
        total -= predicted.gather(1, ids[1:, None])[learnt].sum()
        count += sum(example["learnt"][1:])
    return total / count


def _step_error(adapter: dict[str, torch.Tensor], base: Any) -> float:
    """Return how far the step is from Adam's first, in the layer where it is farthest.

    B starts at zero, so A stays as it was, and B's gradient is the whole weight's times A. Adam
    moves each entry by the learning rate, against that gradient's sign. Entries count by their
    gradient, since rounding may flip the sign of a small one.
    """
    errors = []
    for name, weight in base.named_parameters():
        if name.endswith("_proj.weight"):
            layer = f"base_model.model.{name.removesuffix('.weight')}"
            a, b = (as_array(adapter[f"{layer}.lora_{part}.weight"]) for part in "AB")
            gradient = as_array(weight.grad) @ a.T
            off = np.abs(b / _LEARNING_RATE + np.sign(gradient))
            errors.append(np.average(off, weights=np.abs(gradient)))
    return float(np.max(errors))
