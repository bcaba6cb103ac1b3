"""Where a run of `improve` keeps its pairs. They hold chats, so they go when the run ends."""

from datetime import datetime

from audition.storage import Store
from audition.storage.place import StorePlace

PAIRS_PREFIX = "finetunes/pairs"


def pairs_place(store: Store, run_id: str) -> StorePlace:
    return StorePlace(store, PAIRS_PREFIX) / run_id


def runs_with_pairs(store: Store, before: datetime) -> set[str]:
    """Return the ids of the runs that wrote pairs before then, and have not deleted them."""
    written = store.written(PAIRS_PREFIX).items()
    return {name.partition("/")[0] for name, at in written if at < before}
