"""Judges a pinned repo from its config, tokenizer and headers. One commit has one verdict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import Field

from audition.base.errors import Problem, RefusedError
from audition.checkpoint.checking.model_card import with_base_named
from audition.checkpoint.checking.own_format import OwnFormat, own_format
from audition.checkpoint.checking.tokenizer import check_tokenizer
from audition.checkpoint.reading.headers import read_headers
from audition.checkpoint.reading.prequantized import method_of, take_settings
from audition.checkpoint.reading.selection import ADAPTER_CONFIG, TOKENIZER_FILES, VOCABULARY_FILES
from audition.checkpoint.reading.snapshot import Snapshot, read_json
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Plain, Recipe, Role, SourceFile
from audition.checkpoint.repairing.layout import sharded
from audition.checkpoint.samples import held_out_texts
from audition.prompting.template import ChatTemplate
from audition.prompting.thinking import Thinking
from audition.prompting.vocabulary import Vocabulary
from audition.storage.manifest import MANIFEST

if TYPE_CHECKING:
    from audition.checkpoint.repairing.planning import WeightPlan

_BYTES_PER_TOKEN = 4.0  # Until a tokenizer has been measured.


class Inspection(Plain):
    """What was learnt of one repo. It has a recipe exactly when it has no problems."""

    problems: list[Problem]
    notes: list[str] = Field(default_factory=list)
    recipe: Recipe | None = None
    context: int | None = None
    chat_template: ChatTemplate | None = None
    thinking: Thinking = Thinking()
    own_format: OwnFormat = OwnFormat()
    has_tokenizer: bool = False
    controls: list[str] = Field(default_factory=list)
    """The spellings of the tokens that only a format may write."""
    bytes_per_token: float = _BYTES_PER_TOKEN
    """In English chat, to estimate a prompt's length without the tokenizer."""
    parameter_count: int = 0
    quantized_share: float = 0.0
    cached_values_per_token: int = 0
    heads: tuple[int, int] = (1, 1)
    input_widths: list[int] = Field(default_factory=list)


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Note a refusal's problems and go on, so that the submitter hears of all of them at once."""
    try:
        yield
    except RefusedError as error:
        problems += [problem for problem in error.problems if problem not in problems]


def inspect(
    snapshot: Snapshot,
    role: Role,
    profile: str,
    access: HubAccess,
    on_vocabulary: Callable[[Vocabulary], None] = lambda _: None,
) -> Inspection:
    """Check a repo's config, weights and tokenizer, and plan its artifact for this profile."""
    # Imported here, since they bring in torch.
    from audition.checkpoint.reading.architecture import context_length
    from audition.checkpoint.repairing.planning import WeightPlan

    model = snapshot.base or snapshot
    problems = list(model.problems)
    plan = tokenizer = None
    with collecting(problems):
        config = _config(model, access)
        plan = WeightPlan.of(model.location, role, config)
        if "auto_map" in config:
            plan.notes.append(
                f"{model.location}'s own code is ignored, in favour of transformers'."
            )
        if not model.problems:
            _plan_weights(plan, snapshot, profile, access)
    problems = with_base_named(problems, model.card, access)
    if plan is None:
        return Inspection(problems=problems)
    with collecting(problems):
        side_files = _side_files(snapshot, access)
        side_files.pop(MANIFEST, None)  # It is no part of the model, nor of the recipe's key.
        tokenizer = check_tokenizer(snapshot.location, side_files, plan.architecture.config, access)
        on_vocabulary(tokenizer.vocabulary)
    chat_template, own = tokenizer.vocabulary.chat_template if tokenizer else None, OwnFormat()
    with collecting(problems):
        own = own_format(snapshot, chat_template is not None, access)
    recipe = None
    if tokenizer and not problems:
        read = {part.file for tensor in plan.tensors.values() for part in tensor.parts()}
        listed = [*(snapshot.weights if snapshot.base else []), *model.weights]
        weight_files = [file for file in listed if file.digest in read]
        recipe = Recipe(
            role=role,
            side_files=list(side_files.values()),
            weight_files=weight_files,
            config=plan.config,
            quantization_config=plan.quantization_config,
            scheme=plan.scheme,
            layout=plan.layout,
            tokenizer_changes=tokenizer.changes,
            shards=sharded(plan.tensors.values(), plan.scheme, [f.digest for f in weight_files]),
        )
    count = plan.architecture.parameter_count
    return Inspection(
        problems=problems,
        notes=[*model.notes, *plan.notes, *(tokenizer.notes if tokenizer else ())],
        recipe=recipe,
        context=context_length(plan.architecture.config),
        chat_template=chat_template,
        thinking=tokenizer.vocabulary.thinking if tokenizer else Thinking(),
        own_format=own,
        has_tokenizer=tokenizer is not None,
        controls=list(tokenizer.vocabulary.controls) if tokenizer else [],
        bytes_per_token=_bytes_per_token(tokenizer.vocabulary) if tokenizer else _BYTES_PER_TOKEN,
        parameter_count=count,
        quantized_share=plan.quantized_count / count,
        cached_values_per_token=plan.architecture.cached_values_per_token,
        heads=plan.architecture.heads,
        input_widths=plan.architecture.input_widths,
    )


def _bytes_per_token(vocabulary: Vocabulary) -> float:
    text = "".join(held_out_texts())
    return len(text.encode()) / max(1, len(vocabulary.encode(text)))


def _side_files(snapshot: Snapshot, access: HubAccess) -> dict[str, SourceFile]:
    """Return the repo's small files and, for an adapter, those that it inherits from its base."""
    own = dict(snapshot.side_files)
    if not snapshot.base:
        return own
    replaced: Sequence[str] = ()
    if any(name in own for name in VOCABULARY_FILES):
        replaced = TOKENIZER_FILES
    elif (file := own.get("tokenizer_config.json")) and "chat_template" in read_json(file, access):
        replaced = ("chat_template.jinja",)
    inherited = {name: f for name, f in snapshot.base.side_files.items() if name not in replaced}
    return inherited | {name: file for name, file in own.items() if name != "config.json"}


def _config(model: Snapshot, access: HubAccess) -> dict[str, Any]:
    if "config.json" in model.side_files:
        return read_json(model.side_files["config.json"], access)
    raise RefusedError(
        "config_missing",
        f"{model.location} has no config.json at its top level.",
        "Upload the output of `save_pretrained` to the top level of the repo.",
    )


def _plan_weights(plan: "WeightPlan", snapshot: Snapshot, profile: str, access: HubAccess) -> None:
    from audition.checkpoint.repairing.adapter import Adapter

    model = snapshot.base or snapshot
    files = model.side_files
    settings = take_settings(plan.config, files, lambda name: read_json(files[name], access))
    if snapshot.base and settings:
        raise RefusedError(
            "adapter_base_unavailable",
            f"The adapter's base {model.location} is quantized, so nothing can be merged onto it.",
            "Set base_model_name_or_path in adapter_config.json to the unquantized model.",
        )
    method = method_of(model.location, plan.config, settings)
    plan.add_tensors(read_headers(model.weights, access))
    if plan.text:
        settings = plan.text.quantization(settings, plan.text_names)
    if snapshot.base:
        adapter_config = read_json(snapshot.side_files[ADAPTER_CONFIG], access)
        tensors = read_headers(snapshot.weights, access)
        plan.merge(Adapter(snapshot.location, adapter_config, tensors, plan.text))
        pinned = f" at {model.commit[:12]}" if model.commit else ""
        plan.notes.append(
            f"The adapter {snapshot.location} is merged onto {model.location}{pinned}."
        )
        if "config.json" in snapshot.side_files:
            plan.notes.append("The adapter's own config.json is ignored, as PEFT ignores it.")
    if method:
        # Imported here, since it brings in compressed-tensors.
        from audition.checkpoint.repairing.keeping import keep_quantization

        keep_quantization(plan, method, settings)
    else:
        plan.quantize(profile)
