"""The format that a model is prompted in when its submission names none."""

from audition.base.errors import RefusedError
from audition.checkpoint.reading.selection import MANIFEST
from audition.checkpoint.reading.snapshot import Snapshot, corrupt, read_json
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Plain, SourceFile
from audition.inputs.fields import Typed, validated
from audition.submission import Formatter, FormatterChoice


class OwnFormat(Plain):
    formatter: FormatterChoice = Formatter()
    note: str | None = None
    """For a submitter who relies on it."""
    closes_turns: bool = True
    """False for a fine-tune that, as a reward model, learnt its verdict before the end of turn."""


class _Training(Typed):
    formatter: FormatterChoice


def own_format(snapshot: Snapshot, has_chat_template: bool, access: HubAccess) -> OwnFormat:
    """What Audition fine-tuned it in, else its chat template, else `pygmalion`."""
    file = snapshot.side_files.get(MANIFEST)
    training = _training_record(file, access) if file else None
    if file is None or training is None:
        return OwnFormat(formatter="tokenizer") if has_chat_template else OwnFormat()
    closes_turns = bool(training.get("closes_turns"))
    if "formatter" not in training:
        # Results that record no format date from when fine-tunes had this default.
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
    """The first source in a fine-tune's manifest. Other tools write files of that name too."""
    try:
        manifest = read_json(file, access)
    except RefusedError:
        return None
    match manifest:
        case {"format_version": int(), "sources": [{"base_model": str()} as training, *_]}:
            return dict(training)
    return None
