"""Judges a pinned repo from its config, tokenizer and headers. One commit, one verdict."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from audition.checkpoint.config import KEPT_FILES, as_stored, defused
from audition.checkpoint.headers import read_headers
from audition.checkpoint.layout import sharded
from audition.checkpoint.recipe import Plain, Recipe, Role, SourceFile
from audition.checkpoint.selection import ADAPTER_CONFIG, TOKENIZER_FILES, VOCABULARY_FILES
from audition.checkpoint.snapshot import Snapshot, read_json, read_side_file
from audition.checkpoint.source import HubAccess
from audition.errors import Problem, RefusedError, listed, summary
from audition.prompting.rendering import ChatTemplate
from audition.prompting.vocabulary import Vocabulary

if TYPE_CHECKING:
    from audition.checkpoint.planning import WeightPlan


class Inspection(Plain):
    """There is a recipe exactly when there are no problems."""

    problems: list[Problem]
    notes: list[str] = Field(default_factory=list)
    recipe: Recipe | None = None
    context: int | None = None
    chat_template: ChatTemplate | None = None
    has_tokenizer: bool = False
    parameter_count: int = 0
    quantized_share: float = 0.0
    cached_values_per_token: int = 0


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Note a refusal's problems and go on, so that the submitter hears of all of them at once."""
    try:
        yield
    except RefusedError as error:
        problems += [problem for problem in error.problems if problem not in problems]


def inspect(snapshot: Snapshot, role: Role, profile: str, access: HubAccess) -> Inspection:
    # Imported here, since they bring in torch.
    from audition.checkpoint.architecture import Architecture, context_length
    from audition.checkpoint.planning import WeightPlan

    model = snapshot.base or snapshot
    side_files = _side_files(snapshot)
    problems = list(model.problems)
    plan = vocabulary = None
    with collecting(problems):
        config = _config(model, access)
        architecture = Architecture(model.location, config, role)
        plan = WeightPlan(model.location, role, defused(config), architecture)
        if "auto_map" in config:
            plan.notes.append(
                f"{model.location}'s own code is ignored, in favour of transformers'."
            )
        if not model.problems:
            _plan_weights(plan, snapshot, profile, access)
    if plan is None:
        return Inspection(problems=problems)
    with collecting(problems):
        vocabulary = _vocabulary(snapshot.location, side_files, plan, access)
    recipe = None
    if not problems:
        weight_files = [*(snapshot.weights if snapshot.base else []), *model.weights]
        recipe = Recipe(
            role=role,
            side_files=list(side_files.values()),
            weight_files=weight_files,
            config=plan.config,
            quantization_config=plan.quantization_config,
            scheme=plan.scheme,
            shards=sharded(plan.tensors.values(), plan.scheme, [f.digest for f in weight_files]),
        )
    count = plan.architecture.parameter_count
    return Inspection(
        problems=problems,
        notes=[*model.notes, *plan.notes],
        recipe=recipe,
        context=context_length(plan.architecture.config),
        chat_template=vocabulary.chat_template if vocabulary else None,
        has_tokenizer=vocabulary is not None,
        parameter_count=count,
        quantized_share=plan.quantized_count / count,
        cached_values_per_token=plan.architecture.cached_values_per_token,
    )


def _side_files(snapshot: Snapshot) -> dict[str, SourceFile]:
    """The repo's own small files and, for an adapter, those of its base that it has none of."""
    own = snapshot.side_files
    if not snapshot.base:
        return own
    has_tokenizer = any(name in own for name in VOCABULARY_FILES)
    inherited = snapshot.base.side_files.items()
    return {n: f for n, f in inherited if not (has_tokenizer and n in TOKENIZER_FILES)} | {
        name: file for name, file in own.items() if name != "config.json"
    }


def _config(model: Snapshot, access: HubAccess) -> dict[str, Any]:
    if "config.json" in model.side_files:
        return read_json(model.side_files["config.json"], access)
    raise RefusedError(
        "config_missing",
        f"{model.location} has no config.json at its top level.",
        "Upload the output of `save_pretrained` to the top level of the repo.",
    )


def _plan_weights(plan: "WeightPlan", snapshot: Snapshot, profile: str, access: HubAccess) -> None:
    from audition.checkpoint.adapter import Adapter
    from audition.checkpoint.prequantized import method_of

    model = snapshot.base or snapshot
    gptq_file = model.side_files.get("quantize_config.json")
    gptq_settings = read_json(gptq_file, access) if gptq_file else None
    method = method_of(model.location, plan.config, gptq_settings)
    settings = plan.config.pop("quantization_config", None) or gptq_settings or {}
    if snapshot.base and method:
        raise RefusedError(
            "adapter_base_unavailable",
            f"The adapter's base {model.location} is quantized, so nothing can be merged onto it.",
            "Set base_model_name_or_path in adapter_config.json to the unquantized model.",
        )
    plan.take(read_headers(model.weights, access))
    if snapshot.base:
        adapter_config = read_json(snapshot.side_files[ADAPTER_CONFIG], access)
        plan.merge(
            Adapter(snapshot.location, adapter_config, read_headers(snapshot.weights, access))
        )
        pinned = f" at {model.commit[:12]}" if model.commit else ""
        plan.notes.append(
            f"The adapter {snapshot.location} is merged onto {model.location}{pinned}."
        )
    if method == "compressed-tensors":
        plan.pass_through(settings)
    elif method == "gptq":
        plan.repack(settings)
    else:
        plan.quantize(profile)


def _vocabulary(
    repo: str, files: Mapping[str, SourceFile], plan: "WeightPlan", access: HubAccess
) -> Vocabulary:
    fix = "Save the tokenizer beside the model with `tokenizer.save_pretrained`, and upload it."
    if not any(name in files for name in VOCABULARY_FILES):
        raise RefusedError("tokenizer_missing", f"{repo} has no tokenizer files.", fix)
    with tempfile.TemporaryDirectory() as folder:
        for name in files.keys() & KEPT_FILES:
            data = as_stored(files[name], read_side_file(files[name], access))
            Path(folder, name).write_bytes(data)
        plan.architecture.config.to_json_file(Path(folder, "config.json"))
        try:
            vocabulary = Vocabulary.load(Path(folder))
        except Exception as error:
            reason = summary(error).replace(folder, repo)
            message = f"The tokenizer of {repo} does not load: {reason}"
            raise RefusedError("tokenizer_invalid", message, fix) from None
    if not vocabulary.has_words:
        raise RefusedError("tokenizer_invalid", f"The tokenizer of {repo} has no vocabulary.", fix)
    rows = getattr(plan.architecture.config, "vocab_size", None)
    # Gemma 3's text models share a tokenizer with the vision ones, and have no row for its image.
    if rows and (beyond := [t for t in vocabulary.tokens_from(rows) if t != "<image_soft_token>"]):
        raise RefusedError(
            "tokenizer_mismatch",
            f"The tokenizer of {repo} has {len(beyond):,} tokens beyond the model's {rows:,} "
            f"embedding rows: {listed(map(repr, beyond), 4)}.",
            "Call `model.resize_token_embeddings(len(tokenizer))` before training and saving, or "
            "upload the tokenizer that the model was trained with.",
        )
    return vocabulary
