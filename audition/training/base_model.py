"""Pins and checks the base model before any GPU is asked for, and fetches it for the job."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from audition.base.errors import PermanentError, Problem, RefusedError, listed
from audition.checkpoint.checking.inspection import Inspection, collecting, inspect
from audition.checkpoint.reading.config import description_files
from audition.checkpoint.reading.snapshot import Snapshot, pin, read_json, read_side_file
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Recipe, Role
from audition.prompting.rendering import Renderer
from audition.storage.folder import remove_folder
from audition.training.load_in_bits import unquantized_experts_note
from audition.training.settings import DEFAULT_MAX_LENGTH, Finetune
from audition.training.spec import PinnedBase


def check_base(finetune: Finetune, access: HubAccess) -> PinnedBase:
    """Pin the base model, or refuse it with every reason that it cannot be trained."""
    location = finetune.base_model
    snapshot = pin(location, finetune.revision, access, pinned={})
    role = _role(finetune, snapshot, access)
    found = inspect(snapshot, role, "none", access)
    recipe = found.recipe
    if not recipe:
        raise RefusedError.of(found.problems)
    problems: list[Problem] = []
    own = found.own_format
    for check in (
        _refuse_quantized,
        _refuse_two_labels,
        _refuse_no_classifier,
        _refuse_unknown_targets,
    ):
        with collecting(problems):
            check(finetune, recipe)
    with collecting(problems):
        Renderer.of(finetune.chosen_formatter(own.formatter), found.chat_template)
    with collecting(problems):
        max_length = _max_length(finetune, found)
    if problems:
        raise RefusedError.of(problems)
    notes = (None if finetune.formatter else own.note, unquantized_experts_note(finetune, recipe))
    return PinnedBase(
        location=location,
        commits=snapshot.commits(),
        key=recipe.key,
        role=role,
        parameter_count=found.parameter_count,
        stored_bytes=recipe.stored_bytes,
        max_length=max_length,
        side_files=recipe.side_files,
        tokenizer_changes=recipe.tokenizer_changes,
        formatter=own.formatter,
        notes=[*found.notes, *filter(None, notes)],
    )


def fetch_vocabulary(base: PinnedBase, access: HubAccess, folder: Path) -> None:
    """Fetch the base's tokenizer, as the very files that a service of the result will load."""
    from audition.checkpoint.repairing.multimodal import text_config

    contents = description_files(
        base.side_files, lambda file: read_side_file(file, access), base.tokenizer_changes
    )
    config = next(file for file in base.side_files if file.name == "config.json")
    contents["config.json"] = json.dumps(text_config(read_json(config, access))).encode()
    folder.mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)


def fetched_base(base: PinnedBase, scratch: Path) -> Path | None:
    """Return the base's folder, if `fetch_base` has put it in `scratch`."""
    folder = _base_folder(base, scratch)
    return folder if folder.is_dir() else None


def fetch_base(base: PinnedBase, access: HubAccess, scratch: Path) -> Path:
    """Fetch the base as a deploy would store it, so no loader meets a pickle or a repo's code."""
    from audition.checkpoint.quantizing.direct import DirectConversion

    folder, work = _base_folder(base, scratch), scratch / "fetching"
    if folder.is_dir():
        return folder
    snapshot = pin(base.location, "main", access, pinned=base.commits)
    recipe = inspect(snapshot, base.role, "none", access).recipe
    if not recipe or recipe.key != base.key:
        raise PermanentError(
            "source_changed",
            f"{base.location} has changed since this fine-tune was started.",
            "Leave the base as it is while it is trained on, and start again.",
        )
    conversion = DirectConversion(recipe, access, work)
    remove_folder(conversion.folder)
    conversion.write().rename(folder)
    remove_folder(work)
    return folder


def _base_folder(base: PinnedBase, scratch: Path) -> Path:
    return scratch / f"base-{base.key}"


def _role(finetune: Finetune, snapshot: Snapshot, access: HubAccess) -> Role:
    """Tell whether the base is a language model or, for `reward`, an earlier reward model."""
    file = (snapshot.base or snapshot).side_files.get("config.json")
    if finetune.objective != "reward" or not file:
        return "model"
    named = str(read_json(file, access).get("architectures"))
    return "reward" if "ForSequenceClassification" in named else "model"


def _max_length(finetune: Finetune, found: Inspection) -> int:
    context = found.context or 2**31
    # RoBERTa's kind keeps its first two positions for padding.
    if found.recipe and "roberta" in found.recipe.config["model_type"]:
        context -= 2
    if (finetune.max_length or 0) > context:
        raise RefusedError(
            "context_exceeded",
            f"`max_length` is {finetune.max_length}, and the base's context is {context} tokens.",
            "Lower it, or leave it out to have it fitted.",
        )
    return finetune.max_length or min(DEFAULT_MAX_LENGTH, context)


def _refuse_quantized(finetune: Finetune, recipe: Recipe) -> None:
    if recipe.quantization_config:
        raise RefusedError(
            "base_unsupported",
            f"{finetune.base_model} is quantized, so no adapter can be merged into it.",
            "Give the unquantized model, and set `load_in_bits` to train it in less memory.",
        )


def _refuse_two_labels(finetune: Finetune, recipe: Recipe) -> None:
    labels: Mapping[str, str] = recipe.config.get("id2label") or {}
    if recipe.role == "reward" and recipe.config.get("num_labels", len(labels)) != 1:
        raise RefusedError(
            "base_unsupported",
            f"{finetune.base_model} is a classifier with two labels, and training needs one.",
            "Start from a causal language model, or from a classifier with one label.",
        )


def _refuse_no_classifier(finetune: Finetune, recipe: Recipe) -> None:
    from audition.checkpoint.reading.architecture import model_class, parse_config

    if finetune.objective == "reward" and not model_class(parse_config(recipe.config), "reward"):
        raise RefusedError(
            "base_unsupported",
            f"transformers has no classifier for {finetune.base_model}'s architecture "
            f"({recipe.config['model_type']}), so it cannot become a reward model.",
            "Choose a base of another family.",
        )


def _refuse_unknown_targets(finetune: Finetune, recipe: Recipe) -> None:
    from audition.checkpoint.reading.experts import names_router

    targets = finetune.lora.target_modules or ()
    tensors = [t for t in recipe.tensors if len(t.shape) > 1]
    modules = _layer_modules(name for t in tensors for name in (t.name, t.loads_as))
    layers = _layer_modules(t.loads_as for t in tensors if len(t.shape) == 2)
    if any(".experts." in module for module in modules):
        routed = [module for module in modules if ".experts." in module or names_router(module)]
        # PEFT takes `gate_proj` and `up_proj` to mean the experts too, also where they are stacked.
        routed += [m.replace("gate_up", part) for m in routed for part in ("gate", "up")]
        layers = sorted(set(layers) - set(routed))
        if named := [target for target in targets if _is_among(target, routed)]:
            raise RefusedError(
                "base_unsupported",
                f"`lora.target_modules` names {listed(named)}, which {finetune.base_model} has in "
                "its experts or their router, and an adapter on those cannot be merged.",
                "Name layers of its attention, such as q_proj, or leave it out to train them all.",
            )
    if unknown := [target for target in targets if not _is_among(target, layers)]:
        known = sorted({layer.rpartition(".")[2] for layer in layers})
        raise RefusedError(
            "invalid_field",
            f"`lora.target_modules` names {listed(unknown)}, which the base's layers lack.",
            f"Choose among {listed(known, 20)}, or leave it out to train them all.",
        )


def _layer_modules(weights: Iterable[str]) -> list[str]:
    return [name.removesuffix(".weight") for name in weights if re.search(r"\.\d+\.", name)]


def _is_among(target: str, modules: Iterable[str]) -> bool:
    return any(f".{module}".endswith(f".{target}") for module in modules)
