"""The checks of `doctor`. Each uses one part as a deploy would, and says what it found."""

import math
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

from audition.base.errors import PermanentError, PlatformError, TransientError, listed
from audition.checkpoint.reading.hub import HubSource
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.chat import ChatRequest
from audition.reconciling.health import require_folder_store
from audition.reconciling.service_faults import service_faults
from audition.records import human_bytes
from audition.registry import Registry
from audition.registry.tables import now
from audition.runtime import Jobs, Runtime
from audition.scoring.endpoint import RubricJudge
from audition.scoring.judging import Case, Judge, Verdict
from audition.storage import Store
from audition.storage.folder import folder_of

# Public, old and small. Only its listing is read.
_KNOWN_REPO = "distilbert/distilgpt2"
_LEAST_FREE_BYTES = 1_000_000_000


def check_registry(registry: Registry) -> str:
    with registry.database.writing():
        return f"{registry.database.url} can be written to."


def check_hub(access: HubAccess) -> str:
    HubSource(_KNOWN_REPO, access).listing("main")
    return f"It lists {_KNOWN_REPO}."


def check_store(store: Store, artifact_uris: Iterable[str] = ()) -> str:
    if store.root_uri.startswith("file:"):
        require_folder_store(folder_of(store.root_uri), artifact_uris)
    prefix = f"doctor/{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe").write_text(prefix)
        store.put(prefix, Path(folder, "probe"))
    read = store.read(prefix, "probe")
    kept = store.delete(prefix)
    if read != prefix.encode():
        raise PlatformError(
            "storage_unavailable",
            "The store did not give back what was written to it.",
            "Check that its keys may read, and that no proxy or cache lies before it.",
        )
    if kept:
        raise PlatformError(
            "storage_not_freed",
            f"Deleting from {store.root_uri}/ does not free all the space. {kept}",
            "Give the keys the policy in docs/how-to/kubernetes.md#the-stores-keys. Under an "
            "object lock, `reconcile` frees a model's files once the lock has ended.",
        )
    return f"{store.root_uri}/ was written to, read and cleared."


def check_scratch(scratch: Path) -> str:
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch):
        free = shutil.disk_usage(scratch).free
    found = f"{scratch} has {human_bytes(free)} free."
    if free < _LEAST_FREE_BYTES:
        raise PermanentError("disk_full", found, "Free some space, or set `scratch_path`.")
    return found


def check_services(registry: Registry, runtime: Runtime, jobs: Jobs) -> str:
    ledger = registry.upkeep.ledger(now())
    # These two are called only to prove that the flows may list services and jobs.
    runtime.services()
    jobs.unfinished()
    if down := service_faults(ledger, runtime, math.inf):
        raise TransientError(
            "service_unreachable",
            f"Deployed, but not running: {listed(down)}.",
            "Run `audition reconcile`.",
        )
    return f"Each deployed model has one: {len(ledger.service_of())}."


def check_judges(judges: Iterable[Judge]) -> str:
    endpoint = next((judge for judge in judges if isinstance(judge, RubricJudge)), None)
    if not endpoint:
        return "Each topic has one. An embedded judge is not loaded here."
    verdicts: list[Verdict] = []
    endpoint.judge([Case("", ChatRequest(), "Good morning.")], lambda _, v: verdicts.append(v))
    if verdicts[0].passed is None:
        raise PlatformError(
            "judge_unreadable",
            f"A verdict of {endpoint.name} could not be read. {verdicts[0].reason}",
            "Check `model` and `parameters` in `audition config show judge`.",
        )
    return f"{endpoint.name} gave a verdict."
