"""The verbs that show and change the operator's settings."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from audition.base.errors import AuditionError, RefusedError
from audition.base.home import Home
from audition.embedded.environment import environment
from audition.inputs.fields import nearest
from audition.operations.context import Context
from audition.operations.retirement_preview import preview_retirement
from audition.operations.rewards import list_rewards
from audition.operations.saved_blocks import SavedBlocks
from audition.prefect_api import PrefectApi
from audition.reconciling.health import ask_briefly
from audition.records.settings import SettingChange, SettingsUpdate, SettingValues
from audition.registry.house_rewards import version_among
from audition.scoring.settings import Evaluation
from audition.setup.changes import BlockChange, checked, plan_changes, section_named
from audition.setup.documents import BlockDocuments
from audition.setup.editing import fields_of, value_at, with_defaults
from audition.setup.hiding import hidden
from audition.setup.installation import Installation
from audition.setup.sections import (
    BUCKET,
    EVALUATION,
    FOLDER,
    JUDGE,
    KUBERNETES,
    RETIREMENT,
    SavedValues,
    Section,
    sections_in_use,
)
from audition.submission.location import HOUSE

logger = logging.getLogger(__name__)


def show_settings(context: Context, name: str | None = None) -> SettingValues:
    """Return all settings, one section or one field, with a mark in place of each secret."""
    with context.stack.reading_blocks() as api:
        saved = BlockDocuments(api).values if api else {}
    if name is None:
        return {each.name: _shown(each, saved) for each in sections_in_use(saved).values()}
    first, _, rest = name.partition(".")
    section, field = section_named(first, saved), rest.partition(".")[0]
    values = _shown(section, saved)
    if field and field not in values:
        guess = nearest(field, values)
        fix = (
            f"Did you mean `{first}.{guess}`?" if guess else f"See `audition config show {first}`."
        )
        raise RefusedError("unknown_field", f"There is no setting `{name:.80}`.", fix)
    return {section.name: {field: values[field]} if field else values}


def set_settings(context: Context, changes: Mapping[str, Any], dry_run: bool) -> SettingsUpdate:
    """Check every change, then save them all."""
    with context.stack.reading_blocks() as api:
        if api or dry_run:
            return _update(context, api, changes, dry_run)
    _update(context, None, changes, dry_run=True)  # A mistake creates nothing in a new home.
    with context.stack.reading_blocks(create=True) as api:
        return _update(context, api, changes, dry_run)


def _update(
    context: Context, api: PrefectApi | None, changes: Mapping[str, Any], dry_run: bool
) -> SettingsUpdate:
    documents = BlockDocuments(api) if api else None
    saved = documents.values if documents else {}
    planned = plan_changes(saved, changes)
    changed = {**saved, **{each.section.slug: each.after for each in planned}}
    after = {slug: values for slug, values in changed.items() if values is not None}
    notes, preview = list(_notes(planned, saved, after)), None
    if KUBERNETES.slug not in saved:  # A pod has other files than this machine.
        notes += _checked_paths(context.home, planned)
    _refuse_unknown_reward(context, planned)
    if any(each.section is RETIREMENT for each in planned):
        # Before saving, or the schedule could act first and leave nothing to show.
        try:
            blocks = (_HeldBlocks(context.home, api, values) for values in (saved, after))
            preview = preview_retirement(context, *blocks)
        except AuditionError as error:
            notes.append(f"What the next run would remove is not known. {error.message}")
        notes += preview.notes if preview else ()
    if api and documents and not dry_run:
        if KUBERNETES.slug not in saved and any(map(_reaches_a_bucket, planned)):
            # A bucket that cannot be used must not replace a store that can.
            bucket = _HeldBlocks(context.home, api, after).bucket()
            if bucket and ask_briefly(bucket, bucket.create_bucket):
                notes.append(f"The bucket {after[BUCKET.slug]['bucket']} was created.")
        database, external = context.registry.database.url, api.own_auth is None
        documents.save(planned, environment(context.home, database, api.url, external=external))
    names = dict.fromkeys(field.section.name for each in planned for field in each.fields)
    return SettingsUpdate(
        settings={name: _shown(section_named(name, after), after) for name in names},
        changes=[change for each in planned for change in _described(each)],
        retirement=preview,
        notes=notes,
        dry_run=dry_run,
    )


@dataclass(frozen=True)
class _HeldBlocks(SavedBlocks):
    """The blocks as they would be with these values."""

    held: SavedValues

    def values(self, slug: str, name: str = "default") -> dict[str, Any]:
        return dict(self.held.get(slug, {})) if name == "default" else super().values(slug, name)


def _shown(section: Section, saved: SavedValues) -> dict[str, Any]:
    values = saved.get(section.slug, {})
    try:
        values = checked(section, values) if values or not section.switch else values
    except RefusedError as error:
        for problem in error.problems:
            logger.warning(
                "%s Flows refuse it until `audition config set` mends it.", problem.message
            )
    whole = hidden(section.model, with_defaults(section.model, values))
    shown = value_at(whole, section.within)
    return (shown if isinstance(shown, dict) else {}) | (
        {"bucket": None} if section is FOLDER else {}
    )


def _described(change: BlockChange) -> Iterator[SettingChange]:
    before, after = (hidden(change.section.model, v) for v in (change.before, change.after))
    for field in change.fields:
        yield SettingChange(
            setting=field.name,
            before=value_at(before, field.path),
            value=value_at(after, field.path),
            applies=change.section.when_applied(field.path),
        )


def _refuse_unknown_reward(context: Context, planned: Sequence[BlockChange]) -> None:
    """Refuse a default reward model that would fail every deploy."""
    for each in planned:
        for field in each.fields:
            name = value_at(each.after, field.path)
            if name and field.name == "policy.default_reward":
                version_among(list_rewards(context), name.removeprefix(HOUSE), "main")


def _checked_paths(home: Home, planned: Sequence[BlockChange]) -> Iterator[str]:
    """Refuse a folder that cannot be written to, and point out a path that may be a slip."""
    paths = ((f, value_at(each.after, f.path)) for each in planned for f in each.fields)
    for field, path in paths:
        if path and field.name in ("storage.path", "storage.scratch_path"):
            folder = home.folder(path)
            start = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
            if not (start.is_dir() and os.access(start, os.W_OK | os.X_OK)):
                raise RefusedError(
                    "invalid_field",
                    f"`{field.name}` cannot be used: {start} is not a folder you can write to.",
                    "Name another, or create it with the right owner.",
                )
            if str(folder) != path:
                yield f"`{field.name}` is the folder {folder}."
        is_file = path and field.path[-1] in ("calibration_file", "conversations")
        if is_file and not (Path(path).is_absolute() and os.access(path, os.R_OK)):
            yield f"`{field.name}` should be a file's full path, and none can be read there."


def _reaches_a_bucket(change: BlockChange) -> bool:
    return change.section is BUCKET and any(f.path != ("scratch_path",) for f in change.fields)


def _notes(planned: Sequence[BlockChange], saved: SavedValues, after: SavedValues) -> Iterator[str]:
    """Say what the changes lead to, beyond their own fields."""
    slugs, gone = {each.section.slug for each in planned}, saved.keys() - after.keys()
    if JUDGE.slug in gone:
        yield "The embedded judges take over. The endpoint judge's settings and key are deleted."
    if BUCKET.slug in gone:
        yield "New models are stored in the folder. The keys are kept, for those in the bucket."
    if slugs & {EVALUATION.slug, JUDGE.slug}:
        try:
            evaluation = Evaluation.model_validate(
                checked(EVALUATION, after.get(EVALUATION.slug, {}))
            )
            evaluation.check_floors(None, has_endpoint=JUDGE.slug in after)
        except RefusedError as error:
            yield f"{error.message} {error.fix}"
    if KUBERNETES.slug in slugs:
        yield (
            "Make the same change in the set-up file: whenever the workers start, `audition setup` "
            "replaces the whole `kubernetes` section."
        )
    elif KUBERNETES.slug in saved and any(map(_may_be_in_the_file, planned)):
        yield (
            "If the set-up file has this setting too, change it there: whenever the workers start, "
            "`audition setup` applies the file again."
        )


def _may_be_in_the_file(change: BlockChange) -> bool:
    name = change.section.name
    return name != FOLDER.name and any(
        (name, field.path[0]) in dict(fields_of(Installation)) for field in change.fields
    )
