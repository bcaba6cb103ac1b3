"""What the tests of the finetune flow and its launchers share."""

import json

from audition.storage import FolderStore
from audition.storage.address import StoreAddress
from audition.training.settings import Finetune
from audition.training.spec import PinnedBase, PreparedData, TrainingSpec

NAME = "tiny-0123abcd"


def write_dialogues(path, count=60):
    rows = ({"id": n, "data": [f"What is {n}?", "It is a number, I think."]} for n in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def unrunnable_spec(folder, **fields):
    """For a launcher, which only hands it on."""
    finetune = Finetune(base_model="a/tiny", dataset="a/dialogues", **fields)
    sizes = {"parameter_count": 1, "stored_bytes": 2**20, "max_length": 64}
    empty = {"commits": {}, "side_files": [], "tokenizer_changes": {}}
    base = PinnedBase(location="a/tiny", key="base", role="model", **sizes, **empty)
    counts = dict.fromkeys(("rows", "train_examples", "held_out_examples", "tokens"), 8)
    data = PreparedData(key="data", uri=folder.as_uri(), stored_bytes=2**20, **counts)
    return TrainingSpec.of(NAME, finetune, base, data, FolderStore(folder), StoreAddress())
