"""Where a run of `improve` keeps its pairs. They hold chats, so they go when the run ends."""

from datetime import datetime

from audition.storage import Store
from audition.storage.place import StorePlace

PAIRS_PREFIX = "finetunes/pairs"


def pairs_place(store: Store, run_id: str) -> StorePlace:
    return StorePlace(store, PAIRS_PREFIX) / run_id


def runs_with_pairs(store: Store, before: datetime) -> set[str]:
    """Return the ids of the runs that wrote pairs before then, and have not deleted them."""
    runs = {name.partition("/")[0] for name in store.sizes(PAIRS_PREFIX)}
    written = {run_id: store.written(pairs_place(store, run_id).prefix) for run_id in runs}
    return {run_id for run_id, files in written.items() if any(t < before for t in files.values())}
