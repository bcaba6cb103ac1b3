"""Finds the format that a model is prompted in when its submission names none."""

from audition.base.errors import RefusedError
from audition.checkpoint.reading.snapshot import Snapshot, corrupt, read_json
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Plain, SourceFile
from audition.inputs.fields import Typed, validated
from audition.storage.manifest import MANIFEST
from audition.submission import Formatter, FormatterChoice


class OwnFormat(Plain):
    formatter: FormatterChoice = Formatter()
    note: str | None = None
    """A remark that is shown if the submission relies on this format."""
    closes_turns: bool = True
    """False for a fine-tune that, as a reward model, learnt its verdict before the end of turn."""


class _Training(Typed):
    formatter: FormatterChoice


def own_format(snapshot: Snapshot, has_chat_template: bool, access: HubAccess) -> OwnFormat:
    """Return the format that Audition fine-tuned it in, else its chat template, else pygmalion."""
    file = snapshot.side_files.get(MANIFEST)
    training = _training_record(file, access) if file else None
    if file is None or training is None:
        return OwnFormat(formatter="tokenizer") if has_chat_template else OwnFormat()
    closes_turns = bool(training.get("closes_turns"))
    if "formatter" not in training:
        # A stored fine-tune that records no format was trained with this default.
        return OwnFormat(
            note=f"{snapshot.location} is a fine-tune that does not record its format, so it gets "
            "`pygmalion`. If its finetune file named another formatter, give that one.",
            closes_turns=closes_turns,
        )
    try:
        recorded = validated(_Training, {"formatter": training["formatter"]})
    except RefusedError as error:
        reason = f"records no usable formatter: {error.problems[0].message.removesuffix('.')}"
        raise corrupt(file, reason) from None
    return OwnFormat(formatter=recorded.formatter, closes_turns=closes_turns)


def _training_record(file: SourceFile, access: HubAccess) -> dict[str, object] | None:
    """Return the first source in a fine-tune's manifest, or None for another tool's manifest."""
    try:
        manifest = read_json(file, access)
    except RefusedError:
        return None
    match manifest:
        case {"format_version": int(), "sources": [{"base_model": str()} as training, *_]}:
            return dict(training)
    return None
