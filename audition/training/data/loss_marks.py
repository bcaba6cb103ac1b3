"""Reads the fields that say whether to learn a turn or a row, as each trainer spells them."""

from typing import Any

from audition.inputs.row_files import RowError
from audition.training.data.row_fields import Fields, is_blank

_WEIGHTS = ("weight", "loss_weight", "loss_scale", "sample_weight")
_LEARN = ("train", "training", "trainable", "loss", "loss_mask", "step_loss_mask")
_HIDE = ("mask", "masked", "is_mask", "is_masked")
_RANGES = ("train_detail", "training_detail", "reasoning_training_detail", "loss_masking_spans")
_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_WHOLE_TURNS = "Audition learns a reply whole or not at all. Give it `weight` 1 or 0."


def turn_mark(fields: Fields, where: str) -> bool | None:
    """Tell whether a turn, or a part of one, is to be learnt. Returns None if it does not say."""
    _refuse_ranges(fields, _RANGES, f" in {where}")
    marks = set()
    for name, given in fields.items():
        value = _value(given) if name in (*_WEIGHTS, *_LEARN, *_HIDE, "label") else None
        # A turn's `label` may also be a rating or a category.
        if value is None or (name == "label" and not isinstance(value, bool)):
            continue
        if value not in (0, 1):
            raise RowError(f"has `{name}` {given!r:.40} in {where}", _WHOLE_TURNS)
        if name == "mask" and not isinstance(value, bool):
            raise RowError(
                f"has `mask` {given} in {where}, which some trainers learn and others hide",
                "Write `weight` instead: 1 to learn the reply, and 0 to keep it as context.",
            )
        marks.add(bool(value) != (name in _HIDE))
    if len(marks) > 1:
        raise RowError(f"has marks that disagree on whether to learn {where}", _WHOLE_TURNS)
    return next(iter(marks), None)


def asks_to_be_learnt(fields: Fields) -> bool:
    """Tell whether a field such as `train` is set. `weight: 1` is only an export's default."""
    return any(_value(fields.get(name)) == 1 for name in _LEARN)


def is_ruled_out(row: Fields, *, is_pair: bool) -> bool:
    """Tell whether a row's own marks say not to learn it."""
    _refuse_ranges(row, (*_RANGES, "loss_mask"), "")
    # NeMo names the role that is not learnt.
    if "assistant" in str(row.get("mask")).lower():
        raise RowError(
            "has a `mask` that hides the bot's turns, so that the user's are learnt",
            "Only the bot's turns can be learnt. Swap the roles, or remove `mask`.",
        )
    for name in _WEIGHTS:
        weight = _value(row.get(name))
        if isinstance(weight, float) and weight not in (0, 1):
            raise RowError(
                f"has `{name}` {row[name]}",
                f"Audition weighs all rows alike. Make `{name}` 1 or 0, or remove it.",
            )
    label = None if is_pair else _value(row.get("label"))
    if isinstance(label, float) and label == 0:
        raise RowError(
            "has `label` 0, which may mark a bad reply, or be a category",
            "Write false for a reply that must not be learnt, or else rename `label`.",
        )
    marks = (_value(row.get(name)) for name in (*_WEIGHTS, "train", "kto_tag"))
    return label is False or 0 in marks


def _refuse_ranges(fields: Fields, names: tuple[str, ...], where: str) -> None:
    for name in names:
        if name in fields and not is_blank(fields[name]):
            raise RowError(f"has `{name}`{where}, which marks parts of a text", _WHOLE_TURNS)


def _value(given: Any) -> Any:
    """Parse a mark as a bool, a float or None, also from a cell's text. Other values stay."""
    if isinstance(given, bool):
        return given
    if is_blank(given):
        return None
    text = str(given).strip().lower()
    try:
        return _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
    except ValueError:
        return given
