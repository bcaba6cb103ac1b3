"""Keeps a fine-tune's prepared data with its run. It holds chats, so it goes when the run ends.

A store that was upgraded may also have shared data, under `finetunes/data/`.
"""

import re
import tempfile
from pathlib import Path

from pydantic import ValidationError

from audition.checkpoint.reading.source import HubAccess
from audition.storage import Store
from audition.storage.folder import folder_of
from audition.storage.place import StorePlace
from audition.submission.location import is_stored
from audition.training.data.preparing import HELD_OUT_FILE, TRAIN_FILE
from audition.training.spec import RUNS_PREFIX, SPEC_FILE, PreparedData, TrainingSpec, work_prefix

_SHARED_PREFIX = "finetunes/data"


def data_place(store: Store, run_id: str) -> StorePlace:
    return StorePlace(store, work_prefix(run_id)) / "data"


def runs_with_data(store: Store) -> set[str]:
    names = _folders(store, RUNS_PREFIX)
    return {name for name in names if store.sizes(data_place(store, name).prefix)}


def kept_data(
    data: PreparedData, place: StorePlace, access: HubAccess, scratch: Path
) -> PreparedData | None:
    """Return a run's data, if the store still has it. Shared data is first copied to `place`."""
    if not place.holds(data.key):
        shared = StorePlace.within(place.store, data.uri)
        if not (shared and shared.holds(data.key)):
            return None
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            names = (TRAIN_FILE, HELD_OUT_FILE)
            files = [_on_disk(shared, name, access, Path(folder)) for name in names]
            place.publish(files, data.key, "data")
    return data.model_copy(update={"uri": place.uri})


def delete_shared_data(store: Store) -> None:
    """Delete shared data, except what an unfinished run still needs: its source may be gone."""
    keys = {name for name in _folders(store, _SHARED_PREFIX) if re.fullmatch("[0-9a-f]{32}", name)}
    for run_id in _folders(store, RUNS_PREFIX) if keys else ():
        try:
            spec = TrainingSpec.model_validate_json(
                store.read(work_prefix(run_id), SPEC_FILE) or ""
            )
        except ValidationError:
            continue
        if spec.data.uri != data_place(store, run_id).uri:
            keys.discard(spec.data.key)
    for key in keys:
        store.delete(f"{_SHARED_PREFIX}/{key}")


def _folders(store: Store, prefix: str) -> set[str]:
    names = {name.partition("/")[0] for name in store.sizes(prefix)}
    return {name for name in names if re.fullmatch("[a-z0-9-]+", name)}


def _on_disk(place: StorePlace, name: str, access: HubAccess, folder: Path) -> Path:
    if not is_stored(place.uri):
        return folder_of(place.uri) / name
    bucket = access.store()
    assert bucket, "a store in S3 is a bucket"
    bucket.download(place.prefix, name, folder / name, lambda done: None)
    return folder / name
