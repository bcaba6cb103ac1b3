"""The client's verbs through a gateway's routes: no home, database or cluster is touched."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from audition.base.errors import RefusedError, TransientError
from audition.client.connection import Connection
from audition.prefect_api import RunState
from audition.prompting.chat import ChatRequest, Reply
from audition.records import (
    Cancellable,
    FollowUpName,
    JudgedReply,
    LogEntry,
    Record,
    Records,
    Status,
)
from audition.submission import Source, read_source

if TYPE_CHECKING:
    from audition.operations.waiting import OnUpdate
    from audition.records.arena import Standings

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# How long a dead run's hook has to record the failure, and how long a gateway may be away.
HOOK_SECONDS = 20.0
_OUTAGE_SECONDS = 90


class Remote:
    prefect_url = None

    def __init__(self, url: str, key: str) -> None:
        self._gateway = Connection(url, key)
        self.gateway_url = self._gateway.url

    def deploy(
        self,
        source: Source,
        changes: Mapping[str, Any],
        follow_ups: bool,
        hub_token: str | None,
        idempotency_key: str | None,
    ) -> Record:
        parsed = read_source(source, changes, hub_only=True)
        for note in parsed.notes:
            logger.warning(note)
        body = parsed.submission.model_dump() | {"follow_ups": follow_ups, "hub_token": hub_token}
        return Record(**self._gateway.post("/models/submit", body, idempotency_key=idempotency_key))

    def resubmit(
        self,
        submission_id: str,
        changes: Mapping[str, Any],
        follow_ups: bool,
        hub_token: str | None,
        idempotency_key: str | None,
    ) -> Record:
        body = {"changes": changes, "follow_ups": follow_ups, "hub_token": hub_token}
        path = _path(submission_id, "/resubmit")
        return Record(**self._gateway.post(path, body, idempotency_key=idempotency_key))

    def redeploy(self, submission_id: str) -> Record:
        return Record(**self._gateway.post(_path(submission_id, "/redeploy"), {}))

    def wait(
        self, submission_id: str, timeout: float | None, on_update: "OnUpdate | None"
    ) -> Record:
        def run_at_work(record: Record) -> str | None:
            return record.flow_run_id or "" if record.status == Status.PENDING else None

        return self._follow(submission_id, run_at_work, timeout, on_update)

    def stop(self, flow: str, submission_id: str, reason: str) -> Record:
        started = self._gateway.post(_path(submission_id, f"/{flow}"), {"reason": reason})
        if run_id := started["flow_run_id"]:
            while not (state := self._run(submission_id, run_id)).is_final:
                time.sleep(POLL_SECONDS)
            state.require_completed(flow, submission_id)
        return self.show(submission_id)

    def cancel(self, submission_id: str, flow: Cancellable) -> Record:
        started = self._gateway.post(_path(submission_id, "/cancel"), {"flow": flow})
        if not started["flow_run_id"]:
            return self.show(submission_id)
        if flow == "deploy":
            return self.wait(submission_id, None, None)
        return self._follow(submission_id, partial(_unfinished, flow), None, None)

    def evaluate(
        self,
        submission_id: str,
        samples: int | None,
        topics: Sequence[str] | None,
        fresh: bool,
        wait: bool,
        on_update: "OnUpdate | None",
    ) -> Record:
        names = [topics] if isinstance(topics, str) else topics
        body = {"samples": samples, "topics": names, "fresh": fresh}
        return self._follow_up(submission_id, "evaluate", body, wait, on_update)

    def profile(self, submission_id: str, wait: bool, on_update: "OnUpdate | None") -> Record:
        return self._follow_up(submission_id, "profile", {}, wait, on_update)

    def replies(self, submission_id: str, topic: str | None) -> list[JudgedReply]:
        found = self._gateway.get(_path(submission_id, "/replies"), topic=topic)
        return [JudgedReply(**reply) for reply in found]

    def show(self, submission_id: str) -> Record:
        return Record(**self._gateway.get(_path(submission_id)))

    def find(self, status: str | None, developer: str | None, error: str | None) -> Records:
        found = self._gateway.get("/models/", status=status, developer=developer, error=error)
        return Records(Record(**record) for record in found)

    def logs(self, submission_id: str) -> list[LogEntry]:
        return [LogEntry(**entry) for entry in self._gateway.get(_path(submission_id, "/logs"))]

    def chat(self, submission_id: str, request: ChatRequest, timeout: float) -> Reply:
        path = _path(submission_id, "/chat")
        return Reply(**self._gateway.post(path, request.model_dump(), timeout=timeout))

    def leaderboard(self) -> "Standings":
        from audition.records.arena import Standing, Standings

        return Standings(Standing(**row) for row in self._gateway.get("/leaderboard"))

    def _follow_up(
        self,
        submission_id: str,
        flow: FollowUpName,
        body: Mapping[str, Any],
        wait: bool,
        on_update: "OnUpdate | None",
    ) -> Record:
        run_at_work = partial(_unfinished, flow)
        record = Record(**self._gateway.post(_path(submission_id, f"/{flow}"), body))
        return self._follow(submission_id, run_at_work, None, on_update) if wait else record

    def _follow(
        self,
        submission_id: str,
        run_at_work: Callable[[Record], str | None],
        timeout: float | None,
        on_update: "OnUpdate | None",
    ) -> Record:
        """Until `run_at_work` gives None. It gives "" for a run that has no id yet."""
        started, ended_at = time.monotonic(), None
        record = self.show(submission_id)
        while True:
            if on_update:
                on_update(record)
            if (run_id := run_at_work(record)) is None:
                return record
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"{submission_id} has not settled in {timeout:g} s; it goes on.")
            state = self._run(submission_id, run_id) if run_id else None
            if state and state.is_final and ended_at and time.monotonic() - ended_at > HOOK_SECONDS:
                raise TransientError(
                    "run_crashed",
                    f"The flow run ended as {state.type} without a result. {state.message}",
                    f"Read `audition logs {submission_id}`. Tear it down, and resubmit it.",
                )
            ended_at = (ended_at or time.monotonic()) if state and state.is_final else None
            time.sleep(POLL_SECONDS)
            record = Record(**self._patiently(_path(submission_id)))

    def _run(self, submission_id: str, run_id: str) -> RunState:
        state = self._patiently(_path(submission_id, f"/runs/{run_id}"))
        return RunState(state["type"], state["message"])

    def _patiently(self, path: str) -> Any:
        """A deploy outlasts a restart of the gateway, and so should the wait for it."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return self._gateway.get(path)
            except TransientError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(POLL_SECONDS)


def _unfinished(flow: FollowUpName, record: Record) -> str | None:
    return None if (run := record.follow_ups[flow]).has_ended else run.flow_run_id


def _path(submission_id: str, rest: str = "") -> str:
    # Any of these would lead to another route.
    if "/" in submission_id or submission_id in ("", ".", "..", "submit"):
        raise RefusedError(
            "submission_not_found",
            f"There is no submission {submission_id!r:.100}.",
            "`audition list` shows the ids.",
        )
    return f"/models/{quote(submission_id, safe='', errors='replace')}{rest}"
