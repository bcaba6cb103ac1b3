"""Generated data, and training jobs on it: in this process, or under torchrun."""

import json
import os
import random
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from audition.base.processes import bind_loopback
from audition.checkpoint.reading.source import HubAccess
from audition.runtime.torchrun import node_arguments
from audition.storage import FolderStore
from audition.storage.address import StoreAddress
from audition.training.base_model import check_base
from audition.training.data.preparing import prepare
from audition.training.data.retention import data_place
from audition.training.reading import read_finetune
from audition.training.reports import Reports
from audition.training.spec import SPEC_VARIABLE, TrainingSpec

WORDS = ("tea", "rain", "the road", "a book", "the door", "night", "the sea", "bread", "a song")


def dialogues(count):
    pick = random.Random(0).choice
    for n in range(count):
        first, second = pick(WORDS), pick(WORDS)
        turns = [f"{n}: {first}?", f"Yes, {first}.", f"And {second}?", f"Yes, {second}."]
        yield {"id": str(n), "data": turns}


def pairs(count):
    """The reply that says yes is the one preferred."""
    pick = random.Random(0).choice
    for n in range(count):
        yield {
            "prompt": f"{n}: {pick(WORDS)}?",
            "chosen": f"Yes, {pick(WORDS)}.",
            "rejected": f"No, {pick(WORDS)}.",
        }


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def specified(folder, base, rows, store=None, address=None, access=None, **fields):
    dataset = jsonl(folder / "rows.jsonl", rows)
    defaults = {
        "held_out_share": 0.2,
        "lora": {"r": 4, "alpha": 8},
        "optimizer": {"learning_rate": 0.01},
    }
    finetune = read_finetune({"base_model": base, "dataset": dataset, **defaults, **fields})
    store, access = store or FolderStore(folder / "store"), access or HubAccess()
    checked = check_base(finetune, access)
    data = prepare(finetune, checked, access, data_place(store, "run"), folder / "preparing")
    address = address or StoreAddress()
    return TrainingSpec.of("run", finetune, checked, data, store, address, access.endpoint)


def run_here(spec, scratch):
    from audition.training.job.run import TrainingJob

    reports = Reports.of(spec)
    TrainingJob(spec, reports, scratch).run()
    return reports.result()


@contextmanager
def nodes(spec, folder, **environment):
    """Each with an empty scratch folder of its own. All write to `folder / "log"`."""
    folder.mkdir()
    environment |= {SPEC_VARIABLE: spec.model_dump_json(), "OMP_NUM_THREADS": "1"}
    started = []
    with bind_loopback() as listener, (folder / "log").open("a") as log:
        host, port = listener.getsockname()
        for rank in range(spec.finetune.nodes):
            meeting = f"--master={host}:{port}" if rank else f"--fd={listener.fileno()}"
            arguments = [*node_arguments(spec, str(folder / str(rank))), f"--rank={rank}", meeting]
            started.append(
                subprocess.Popen(
                    [sys.executable, "-m", "audition.runtime.torchrun", *arguments],
                    env={**os.environ, **environment},
                    pass_fds=[] if rank else [listener.fileno()],
                    stdout=log,
                    stderr=log,
                )
            )
    try:
        yield started
    finally:
        for node in started:
            if node.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(node.pid).children(recursive=True):
                        child.kill()
                node.kill()
            node.wait()
