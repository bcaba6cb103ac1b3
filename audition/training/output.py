"""Publishes the merged model. It appears whole or not at all, and never replaces anything."""

import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from audition.base.errors import RefusedError
from audition.storage import Store, StoredFile
from audition.storage.folder import folder_of, remove_folder
from audition.storage.place import StorePlace, manifest_of
from audition.submission.location import is_stored
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec, output_uri, work_prefix

Writer = Callable[[Path], Iterator[Path]]
"""Writes the model's files into a folder, and yields each as it is finished."""

# A run writes this among its reports once it has found the output free: what is there is its own.
_CLAIM = "output.txt"


def refuse_occupied(finetune: Finetune, store: Store, run_id: str | None = None) -> None:
    """Refuse an `output_dir` that is in use or unwritable, unless `run_id` has claimed it."""
    if finetune.output_dir is None or (run_id and store.read(work_prefix(run_id), _CLAIM)):
        return None
    uri = output_uri(finetune, "", store)
    if not is_stored(uri):
        return _refuse_unusable(folder_of(uri))
    place = StorePlace.within(store, uri)
    if not place:
        raise RefusedError(
            "output_unwritable",
            f"{uri} is not within the configured store.",
            f"Give a URI such as {store.uri('finetunes/my-model')}, or leave `output_dir` out.",
        )
    return _refuse_filled(place)


def publish(spec: TrainingSpec, write: Writer, work: StorePlace, scratch: Path) -> None:
    """Claim the output among the run's reports in `work`, then write the model to it."""
    if is_stored(spec.output_uri):
        place = StorePlace.at(spec.output_uri, spec.store)
        if not work.read(_CLAIM):
            _refuse_filled(place)
            work.write(_CLAIM, spec.output_uri)
        _to_store(spec, write, place, scratch / "merged")
    else:
        _refuse_unusable(folder_of(spec.output_uri))
        work.write(_CLAIM, spec.output_uri)
        _to_folder(spec, write, folder_of(spec.output_uri).resolve())


def is_published(spec: TrainingSpec) -> bool:
    return StorePlace.at(spec.output_uri, spec.store).holds(spec.key)


def _to_store(spec: TrainingSpec, write: Writer, place: StorePlace, folder: Path) -> None:
    def one_at_a_time() -> Iterator[Path]:
        # Without its config, what has been uploaded so far is no model to any loader.
        for path in write(folder):
            if path.name != "config.json":
                yield path
                path.unlink()
        yield folder / "config.json"

    remove_folder(folder)
    folder.mkdir(parents=True)
    place.publish(one_at_a_time(), spec.key, spec.role, spec.sources)


def _to_folder(spec: TrainingSpec, write: Writer, folder: Path) -> None:
    draft = folder.with_name(f".{folder.name[:100]}.{spec.key[:12]}.draft")
    remove_folder(draft)
    draft.mkdir(parents=True)
    try:
        files = [StoredFile.of(path) for path in write(draft)]
        manifest_of(files, spec.key, spec.role, spec.sources).write(draft)
        for path in draft.iterdir():
            path.chmod(0o644)
            with path.open("rb") as written:
                os.fsync(written.fileno())
        draft.rename(folder)  # Replaces an empty folder, and fails on any other.
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise _exists(str(folder)) from None
        raise
    finally:
        remove_folder(draft)


def _refuse_filled(place: StorePlace) -> None:
    if place.store.sizes(place.prefix):
        raise _exists(place.uri)


def _refuse_unusable(folder: Path) -> None:
    try:
        folder = folder.resolve()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise _exists(str(folder))
        parent = next(path for path in folder.parents if path.exists())
    except (OSError, RuntimeError) as error:
        raise _unwritable(folder, str(error)) from None
    if folder.is_mount():
        raise _unwritable(folder, "it is a mount point, which cannot be replaced in one step")
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise _unwritable(folder, f"{parent} is not a folder that may be written to")


def _exists(where: str) -> RefusedError:
    return RefusedError(
        "output_exists",
        f"{where} exists and is not empty, and nothing is ever overwritten.",
        "Give another `output_dir`, or move away what is there.",
    )


def _unwritable(folder: Path, reason: str) -> RefusedError:
    return RefusedError(
        "output_unwritable",
        f"The model cannot be saved as {folder}: {reason}.",
        "Give a new folder within one that you can write to.",
    )
