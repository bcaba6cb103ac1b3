"""The verb that writes a home, as it is at one moment, to one file."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from audition.backup.archive import (
    PREFECT,
    REGISTRY,
    BackupHeader,
    starts_as_backup,
    this_release,
    write_archive,
)
from audition.backup.contents import Contents
from audition.backup.prefect_state import FOLDER_BLOCK
from audition.base.errors import PlatformError, RefusedError, TransientError, listed
from audition.embedded.environment import external_api_url
from audition.inputs.paths import absolute
from audition.operations.context import Context
from audition.operations.saved_blocks import SavedBlocks
from audition.records import human_bytes
from audition.records.backup import Backup
from audition.registry import Database, Registry
from audition.registry.database import REVISION
from audition.registry.relocation import Relocation, ready_builds, source_folders, store_roots
from audition.registry.snapshot import copy_registry, copy_sqlite
from audition.registry.tables import now
from audition.runtime.settings import CLUSTER_BLOCK
from audition.storage.folder import folder_of
from audition.submission.location import is_stored

logger = logging.getLogger(__name__)

_TRIES = 5
_SPARE_BYTES = 50_000_000


@dataclass(frozen=True)
class _Places:
    store: Path
    scratch: Path
    bucket: str | None


def backup(context: Context, file: str, overwrite: bool) -> Backup:
    target = Path(absolute(file, Path.cwd()))
    _refuse_unusable(target, overwrite)
    if target.exists() and target.resolve().is_relative_to(context.home.root):
        _refuse_unless_a_backup(target)
    _refuse_what_lies_elsewhere(context)
    places = _places(context)
    with ExitStack() as closing:
        beside = tempfile.TemporaryDirectory(".draft", ".backup-", target.parent)
        work = Path(closing.enter_context(beside))
        header, contents = _capture(context, places, work, closing)
        if header.missing and os.path.lexists(target):
            raise PlatformError(
                "backup_failed",
                f"The stored files of {listed(header.missing)} are missing, so {target}, which may "
                "have them, was not replaced.",
                "Check that the store's disk is mounted, or redeploy or tear down those models. "
                "Under a new name, all the rest is backed up.",
            )
        size = sum(os.fstat(each.fileno()).st_size for each in contents.files.values())
        refuse_without_room(target.parent, size)
        logger.info("Writing %s in %d files", human_bytes(size), len(contents.files))
        write_archive(work / "backup", header, contents.files)
        _publish(work / "backup", target, overwrite)
    return report_of(target, header, [])


def report_of(file: Path, header: BackupHeader, more_notes: list[str]) -> Backup:
    return Backup(
        file=str(file),
        bytes=file.stat().st_size,
        taken_at=header.taken_at,
        submissions=header.submissions,
        missing=header.missing,
        notes=[*header.notes, *more_notes],
    )


def refuse_without_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if size + _SPARE_BYTES > free:
        raise RefusedError(
            "disk_full",
            f"This needs {human_bytes(size + _SPARE_BYTES)}, and {folder} has {human_bytes(free)}.",
            "Free some space, or choose a folder on another disk.",
        )


def _capture(
    context: Context, places: _Places, work: Path, closing: ExitStack
) -> tuple[BackupHeader, Contents]:
    """Copy the databases and open the files. If a file is deleted in between, start again."""
    home, live = context.home, context.registry.database
    registry_file = Path(absolute(live.url.database or "", Path.cwd()))
    for _ in range(_TRIES):
        with ExitStack() as attempt:
            folder = Path(attempt.enter_context(tempfile.TemporaryDirectory(dir=work)))
            contents, taken_at = Contents(attempt), now()
            copy = copy_registry(live, folder / REGISTRY)
            try:
                contents.add_home(home, places.store, places.scratch, registry_file)
            except FileNotFoundError:
                continue
            builds = ready_builds(copy).items()
            lost = contents.add_builds({p: folder_of(u) for p, u in builds if not is_stored(u)})
            if lost and not ready_builds(live).keys() >= set(lost):
                continue  # A teardown has deleted what the copy of the registry still needs.
            contents.add(REGISTRY, folder / REGISTRY)
            # After the registry, so that it has each run and Secret block that the registry names.
            if (home.root / PREFECT).exists():
                copy_sqlite(home.root / PREFECT, folder / "prefect.db")
                contents.add(PREFECT, folder / "prefect.db")
            buckets = sorted(filter(is_stored, {*store_roots(copy), places.bucket or ""}))
            header = BackupHeader(
                release=this_release(),
                revision=REVISION,
                taken_at=taken_at,
                submissions=sum(Registry(copy).records.counts().values()),
                store=contents.store,
                moves=contents.moves,
                buckets=buckets,
                missing=_users_of(lost, copy),
                notes=list(_notes(live, copy, contents, buckets)),
            )
            closing.push(attempt.pop_all())
            return header, contents
    raise TransientError(
        "backup_failed",
        f"Files of {home.root} were deleted while they were being listed, {_TRIES} times over.",
        "Try again when the teardowns have ended.",
    )


def _users_of(prefixes: list[str], registry: Database) -> list[str]:
    """Return the submissions whose model or reward model is one of these builds."""
    ends = tuple(f"/{prefix}" for prefix in prefixes)
    return [
        record.submission_id
        for record in (Registry(registry).records.find() if ends else ())
        if any(
            (uri or "").endswith(ends) for uri in (record.artifact_uri, record.reward_artifact_uri)
        )
    ]


def _notes(live: Database, copy: Database, contents: Contents, buckets: list[str]) -> Iterator[str]:
    if not live.is_file:
        yield "The registry is on PostgreSQL. A restored home has it as a SQLite file."
    if buckets:
        yield f"Not in the backup: the artifacts and fine-tunes in {listed(buckets)}."
    taken = Relocation(Path(), contents.store, contents.moves)
    if sources := sorted(each for each in source_folders(copy) if taken.path(each) == each):
        yield f"Not in the backup: the folders that models were converted from, {listed(sources)}."
    stores = (str(folder_of(root)) for root in store_roots(copy) if not is_stored(root))
    if earlier := sorted(each for each in stores if taken.path(each) == each):
        yield f"Not in the backup: any fine-tunes in the earlier store {listed(earlier)}."


def _places(context: Context) -> _Places:
    with context.stack.reading_blocks() as api:
        blocks = SavedBlocks(context.home, api)
        if blocks.values(CLUSTER_BLOCK):
            raise _elsewhere("its services run on Kubernetes")
        store = context.home.folder(blocks.values(FOLDER_BLOCK).get("path") or "artifacts")
        s3 = blocks.values("audition-s3-storage")
        return _Places(
            Path(os.path.normpath(store)),
            Path(os.path.normpath(blocks.scratch())),
            f"s3://{s3['bucket']}/{s3['prefix']}" if s3 else None,
        )


def _refuse_what_lies_elsewhere(context: Context) -> None:
    """Refuse a home whose state this command cannot see, as when cron lacks its variables."""
    home, registry, own = context.home, context.registry, context.stack.processes
    runners_server = own.runner.variable("PREFECT_API_URL")
    if (
        external_api_url(own.server.url)
        or runners_server not in (None, f"{own.server.url}/api")
        or (own.runner.recorded and not (home.root / PREFECT).exists())
    ):
        raise _elsewhere("its settings and secrets are in another Prefect server (PREFECT_API_URL)")
    in_use = own.runner.variable("AUDITION_DATABASE_URL")
    if in_use and Database(in_use).place != registry.database.place:
        raise RefusedError(
            "registry_unavailable",
            f"The stack uses the registry {Database(in_use).url}, not {registry.database.url}.",
            "Give this command the stack's AUDITION_DATABASE_URL.",
        )
    if registry.database.revision() is None:
        raise RefusedError(
            "nothing_to_back_up",
            f"There is no registry at {registry.database.url}.",
            "Check AUDITION_HOME and AUDITION_DATABASE_URL.",
        )
    if registry.facts.get("namespace"):
        raise _elsewhere("its registry is a cluster's")


def _elsewhere(reason: str) -> RefusedError:
    return RefusedError(
        "backup_unsupported",
        f"No file can hold all of this installation: {reason}.",
        'Dump its databases instead, as under "Back up" in docs/how-to/kubernetes.md.',
    )


def _refuse_unusable(target: Path, overwrite: bool) -> None:
    if target.exists() and not target.is_file():
        raise _unwritable(target, "it is a folder or a device")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK | os.X_OK)):
        raise _unwritable(target, f"{target.parent} is not a folder that may be written to")
    if os.path.lexists(target) and not overwrite:
        raise RefusedError(
            "output_exists", f"{target} exists.", "Give another name, or add --overwrite."
        )


def _refuse_unless_a_backup(target: Path) -> None:
    with target.open("rb") as opened:
        if not starts_as_backup(opened):
            raise _unwritable(target, "it is one of the home's own files")


def _unwritable(target: Path, reason: str) -> RefusedError:
    return RefusedError(
        "output_unwritable",
        f"The backup cannot be saved as {target}: {reason}.",
        "Give a file's name, in a folder that you can write to.",
    )


def _publish(draft: Path, target: Path, overwrite: bool) -> None:
    try:
        target.hardlink_to(draft)  # Unlike a rename, it fails if the name has been taken since.
    except OSError:  # Or the file system has no links.
        _refuse_unusable(target, overwrite)
        draft.replace(target)
    descriptor = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
