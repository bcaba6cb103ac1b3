"""The stages of `doctor`. Each uses a service as a deploy would, in the smallest way."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import PermanentError, PlatformError, TransientError, listed
from audition.blocks import BLOCK_TYPES, EvaluationSettings, HubCredentials
from audition.blocks.current import current_services, current_storage
from audition.blocks.judges import current_judge, has_endpoint
from audition.checkpoint.reading.hub import HubSource
from audition.prompting.chat import ChatRequest
from audition.records import Status, human_bytes
from audition.records.upkeep import Diagnosis, Finding
from audition.scoring.endpoint import RubricJudge
from audition.scoring.judging import Case, Verdict
from audition.scoring.topic import Topic
from audition.tasks.report import publish_document
from audition.tasks.stage import MINUTE, explained, registry, retrying

# Public, old and small. Only its listing is read.
_KNOWN_REPO = "distilbert/distilgpt2"
_LEAST_FREE_BYTES = 1_000_000_000


def _registry() -> str:
    with registry().database.writing():
        return f"{registry().database.url} can be written to."


def _blocks() -> str:
    for kind in BLOCK_TYPES:
        kind.current()
    return "Their values are in range."


def _hub() -> str:
    access = HubCredentials.current().access(None)
    HubSource(_KNOWN_REPO, access).listing("main")
    return f"It lists {_KNOWN_REPO}."


def _store() -> str:
    store, prefix = current_storage().store(), f"doctor/{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe").write_text(prefix)
        store.put(prefix, Path(folder, "probe"))
    read = store.read(prefix, "probe")
    store.delete(prefix)
    if read != prefix.encode():
        raise PlatformError(
            "storage_unavailable",
            "The store did not give back what was written to it.",
            "Check that its keys may read, and that no proxy or cache lies before it.",
        )
    return f"{store.uri('x').removesuffix('x')} was written to, read and cleared."


def _scratch() -> str:
    (scratch := current_storage().scratch()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch):
        free = shutil.disk_usage(scratch).free
    said = f"{scratch} has {human_bytes(free)} free."
    if free < _LEAST_FREE_BYTES:
        raise PermanentError("disk_full", said, "Free some space, or set `scratch_path`.")
    return said


def _services() -> str:
    services = current_services()
    runtime, deployed = services.runtime(), registry().records.find(status=Status.DEPLOYED)
    runtime.services()
    services.jobs().unfinished()
    if down := [r.submission_id for r in deployed if runtime.trouble(r.submission_id, r.epoch)]:
        raise TransientError(
            "service_unreachable",
            f"Deployed, but not running: {listed(down)}.",
            "Run `audition reconcile`.",
        )
    return f"Each deployed model has one: {len(deployed)}."


def _judge() -> str:
    settings, is_saved = EvaluationSettings.current(), has_endpoint()
    settings.check_floors(None, has_endpoint=is_saved)
    topics = settings.chosen(None, has_endpoint=is_saved)
    judges = [current_judge(Topic.of(each)) for each in topics]
    endpoint = next((judge for judge in judges if isinstance(judge, RubricJudge)), None)
    if not endpoint:
        return "Each topic has one. An embedded judge is not loaded here."
    verdicts: list[Verdict] = []
    endpoint.judge([Case("", ChatRequest(), "Good morning.")], lambda _, v: verdicts.append(v))
    if verdicts[0].passed is None:
        raise PlatformError(
            "judge_unreadable",
            f"A verdict of {endpoint.name} could not be read. {verdicts[0].reason}",
            "Check `model` and `parameters` in the endpoint judge block.",
        )
    return f"{endpoint.name} gave a verdict."


PARTS: dict[str, Callable[[], str]] = {
    "registry, from flows": _registry,
    "blocks": _blocks,
    "Hub": _hub,
    "store": _store,
    "scratch": _scratch,
    "services": _services,
    "judge": _judge,
}


# No retries: a fault is what it is there to find.
@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=15 * MINUTE, task_run_name="check {part}")
def check_part(part: str) -> Finding:
    try:
        finding = Finding(part=part, ok=True, message=PARTS[part]())
    except Exception as cause:
        finding = Finding.of(part, explained(cause))
    get_run_logger().info("%s: %s %s", part, finding.message, finding.fix or "")
    return finding


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_diagnosis(findings: list[Finding]) -> None:
    publish_document(Diagnosis.of(findings), "doctor", "What was checked, and what to fix.")
