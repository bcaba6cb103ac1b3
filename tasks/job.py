"""A convert run's working state, which its tasks share, and the clean-up when it ends."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect.futures import PrefectFuture

from audition.base.errors import PlatformError, SupersededError, TransientError
from audition.blocks import current_storage
from audition.blocks.stores import location_of
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role, Shard, SourceFile
from audition.records import Quality
from audition.registry import Build, Ticket
from audition.storage import StoredFile
from audition.storage.folder import remove_folder
from audition.submission.location import is_house
from audition.tasks.hub_wait import HUB_WAIT, deploy_access
from audition.tasks.stage import StageContext, explained, registry, stage
from audition.tasks.termination import end_if_told_to

_REPORT_SECONDS = 0.5


def stage_name(name: str, role: Role) -> str:
    return name if role == "model" else f"{name}_{role}"


# Not a dataclass: Prefect would walk the whole recipe each time that it is passed to a task.
class ConversionJob:
    def __init__(self, ticket: Ticket, build: Build, role: Role) -> None:
        self.ticket, self.build, self.role = ticket, build, role
        self.recipe = registry().artifacts.recipe(ticket.submission_id, role)
        storage = current_storage()
        self.store = storage.store()
        registry().artifacts.note_store(build, location_of(storage))
        self.scratch = storage.scratch() / build.build_id
        self.output = self.scratch / "artifact"
        self.paths: dict[str, Path] = {}
        self.downloads: dict[str, PrefectFuture[None]] = {}
        self.uploads: dict[str, PrefectFuture[list[StoredFile]]] = {}
        self.uploaded: set[str] = set()
        self.quality: PrefectFuture[Quality] | None = None
        self.measurement: Future[Quality] = Future()
        self.measured: set[str] = set()
        self._written: set[str] = set()
        self._awaited: str | None = None
        self._gate_has_ended = False
        self._changed = threading.Condition()
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._done: dict[str, dict[str, int]] = defaultdict(dict)
        self._finished: dict[str, set[str]] = defaultdict(set)
        self._reported_at = 0.0
        self._access: HubAccess | None = None

    def hub_access(self) -> HubAccess:
        """Return the access that all downloads share, so that they wait for the Hub as one."""
        with self._lock:
            if not self._access:
                name = stage_name(HUB_WAIT, self.role)
                fitted = registry().records.get(self.ticket.submission_id).submission
                house = self.role == "reward" and is_house(fitted.reward_repo)
                self._access = deploy_access(self.ticket, name, self.keep_lease, for_house=house)
            return self._access

    @contextmanager
    def step(self, name: str, part: str = "", parts: int = 1) -> Iterator[StageContext]:
        """Record one of the `parts` tasks of a stage. The last of them finishes the stage."""
        self.keep_lease()
        with stage(self.ticket, stage_name(name, self.role)) as current:
            yield current
            with self._lock:
                self._finished[name].add(part)
                current.finished = len(self._finished[name]) >= parts

    def advance(
        self, current: StageContext, part: str, done: int, total: int, *, now: bool = False
    ) -> None:
        """Note the bytes done of one part. This is also where a build that is not wanted stops."""
        with self._changed:
            self._done[current.name][part] = done
            self._changed.notify_all()
            if not now and time.monotonic() - self._reported_at < _REPORT_SECONDS:
                return
            self._reported_at = time.monotonic()
            done = min(total, sum(self._done[current.name].values()))
        self.keep_lease()
        registry().journal.update_stage(self.ticket, current.name, done=done, total=total)

    def wait_for_download(self, file: SourceFile, share: float) -> None:
        """Return once this share of the file has come."""
        done = self._done[stage_name("download", self.role)]
        self._wait(lambda: done.get(file.digest, 0) >= share * file.size)

    def note_written(self, shard: Shard) -> None:
        with self._changed:
            self._written.add(shard.name)
            self._changed.notify_all()

    def wait_for_shard(self, shard: Shard) -> None:
        """Return to the quality gate once the shard is written."""
        with self._changed:
            self._awaited = shard.name
            self._changed.notify_all()
        self._wait(lambda: shard.name in self._written)

    def wait_for_gate(self) -> None:
        """Return once the quality gate has done what it can with the shards that are written."""
        if self.quality:
            self._wait(lambda: self._awaited not in (None, *self._written) or self._gate_has_ended)
            if self._gate_has_ended:
                self.quality.result()

    def follow_gate(self, gate: PrefectFuture[Quality]) -> None:
        def note_end(_: object) -> None:
            with self._changed:
                self._gate_has_ended = True
                self._changed.notify_all()

        self.quality = gate
        gate.add_done_callback(note_end)

    def _wait(self, condition: Callable[[], bool]) -> None:
        self._end_if_unwanted()
        with self._changed:
            while not self._changed.wait_for(condition, _REPORT_SECONDS):
                self._end_if_unwanted()

    def keep_lease(self) -> None:
        self._end_if_unwanted()
        registry().artifacts.renew(self.build)

    def _end_if_unwanted(self) -> None:
        end_if_told_to()
        if self.stopping.is_set():
            raise SupersededError.of(f"The build {self.build.build_id}")


@contextmanager
def building(submission_id: str, role: Role, build_id: str) -> Iterator[ConversionJob]:
    """Yield the job. If it fails, clear the store and leave the error where its deploy looks."""
    artifacts = registry().artifacts
    job = ConversionJob(*artifacts.leased(submission_id, role, build_id), role)
    try:
        try:
            remove_folder(job.output)
            job.output.mkdir(parents=True)
            yield job
        finally:
            end_if_told_to()
    except BaseException as cause:
        job.stopping.set()
        running: list[PrefectFuture[Any]] = [*job.downloads.values(), *job.uploads.values()]
        for future in [*running, *filter(None, [job.quality])]:
            future.wait()
        if not isinstance(cause, Exception) and artifacts.is_leased(job.build):
            raise  # Its pod was deleted, perhaps, and another may have the same build by now.
        state = artifacts.state(job.build)
        if state != "ready":
            # If the store is what has failed, the next build or the teardown deletes them.
            with suppress(PlatformError, TransientError):
                job.store.delete(job.build.prefix)
        error = explained(cause)
        # Downloads are kept for as long as another try could use them.
        resumable = not isinstance(cause, Exception) or isinstance(
            error, TransientError | PlatformError | SupersededError
        )
        remove_folder(job.output if resumable and state == "building" else job.scratch)
        if isinstance(cause, Exception):
            artifacts.give_up(job.build, error.failure)
        raise
