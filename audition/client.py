"""Audition from Python. The CLI is a thin layer over this."""

import builtins
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from audition.errors import RefusedError, TransientError, explain
from audition.home import Home
from audition.prompting.chat import ChatRequest, Reply
from audition.records import CheckReport, JudgedReply, LogEntry, Record, Records, Status
from audition.registry import Database, Registry, Ticket
from audition.registry.submissions import caller, not_found, refuse_unless_allowed
from audition.stack.api import PrefectApi
from audition.stack.control import Stack, StackInfo
from audition.stack.follow_ups import start_evaluation, start_profile
from audition.stack.waiting import OnUpdate, Waiter
from audition.submission import Source, read_source
from audition.submission.document import read_fields
from audition.submission.fields import validated

logger = logging.getLogger(__name__)

Subject = str | Mapping[str, Any]
"""A submission's id, or its record."""


class Client:
    """Plain blocking calls with no event loop of their own, so they work inside a notebook's.

    `deploy`, `resubmit` and `redeploy` return once the run is started; `wait` follows it. Calls
    that start a run start the embedded stack first, if they need to. Errors are `AuditionError`s.
    """

    def __init__(self, *, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home.locate(home)
        self._registry = Registry(Database.of(self._home))
        self._stack = Stack(self._home, self._registry)

    def check(self, source: Source, **changes: Any) -> CheckReport:
        """What a deploy's preflight would say, without downloading weights or registering."""
        from audition.stack.checking import check

        return check(source, changes, self._home, self._stack)

    def deploy(self, source: Source, *, follow_ups: bool = True, **changes: Any) -> Record:
        """Submit a repo id, a folder, a submission file or a dict of fields.

        Keywords override fields: `deploy("owner/name", quantization="w4", best_of=4)`.
        """
        parsed = read_source(source, changes)
        for note in parsed.notes:
            logger.warning(note)
        api = self._stack.start()
        ticket = self._registry.submissions.register(parsed.submission, actor=caller())
        return self._start_run(api, "deploy", ticket, follow_ups=follow_ups)

    def resubmit(self, subject: Subject, *, follow_ups: bool = True, **changes: Any) -> Record:
        """Deploy the same settings as the next version, with the revision pinned afresh."""
        record = self.show(subject)
        submission = self._registry.submissions.submitted(record.submission_id)
        changes = {"developer_uid": record.developer_uid, **changes}
        return self.deploy(submission, follow_ups=follow_ups, **changes)

    def redeploy(self, subject: Subject) -> Record:
        """Start the service again, on the same commit."""
        record = self.show(subject)
        api = self._stack.start()
        ticket = self._registry.submissions.reopen(record.submission_id, actor=caller())
        return self._start_run(api, "redeploy", ticket)

    def wait(
        self, subject: Subject, timeout: float | None = None, *, on_update: OnUpdate | None = None
    ) -> Record:
        """The record once it has left `pending`. A failed deploy is returned, not raised."""
        submission_id = self.show(subject).submission_id
        return Waiter(self._stack, self._registry, timeout).until_settled(submission_id, on_update)

    def deactivate(self, subject: Subject, reason: str = "deactivated") -> Record:
        """Stop the service and keep the artifacts. Returns when that is done."""
        record = self.show(subject)
        if record.status != Status.INACTIVE:
            refuse_unless_allowed(record.submission_id, record.status, Status.INACTIVE)
        return self._run_to_end("deactivate", record, reason)

    def teardown(self, subject: Subject, reason: str = "teardown") -> Record:
        """Remove the service, and the artifacts that nobody else uses. Returns when done."""
        record = self.show(subject)
        if record.status == Status.TORNDOWN:
            return record
        return self._run_to_end("teardown", record, reason)

    def evaluate(
        self,
        subject: Subject,
        samples: int | None = None,
        *,
        topics: Sequence[str] | None = None,
        fresh: bool = False,
        wait: bool = True,
        on_update: OnUpdate | None = None,
    ) -> Record:
        """Score a deployed model, carrying on from the replies that are saved unless `fresh`."""
        record = self.show(subject)
        run_id = start_evaluation(self._stack, self._registry, record, samples, topics, fresh)
        if not wait:
            return self.show(record)
        waiter = Waiter(self._stack, self._registry, None)
        return waiter.until_followed_up(record.submission_id, "evaluate", run_id, on_update)

    def profile(
        self, subject: Subject, *, wait: bool = True, on_update: OnUpdate | None = None
    ) -> Record:
        """Measure what load a deployed model holds, on a second service."""
        record = self.show(subject)
        run_id = start_profile(self._stack, self._registry, record)
        if not wait:
            return self.show(record)
        waiter = Waiter(self._stack, self._registry, None)
        return waiter.until_followed_up(record.submission_id, "profile", run_id, on_update)

    def replies(self, subject: Subject, topic: str | None = None) -> builtins.list[JudgedReply]:
        """The replies behind a model's scores, lowest first."""
        return self._registry.replies.judged(self.show(subject).submission_id, topic)

    def show(self, subject: Subject) -> Record:
        submission_id = str(
            subject.get("submission_id") if isinstance(subject, Mapping) else subject
        )
        if not self._has_registry():
            raise not_found(None, submission_id)
        return self._registry.records.get(submission_id.strip())

    def list(
        self, status: str | None = None, developer: str | None = None, error: str | None = None
    ) -> Records:
        """Oldest first. `pandas.DataFrame(client.list())` makes a table of them."""
        if status and status not in builtins.list(Status):
            raise RefusedError(
                "invalid_field", f"{status!r} is not a status.", f"Use one of {', '.join(Status)}."
            )
        with suppress(TransientError):  # Reading needs no server.
            self._stack.refuse_the_wrong_registry()
        if not self._has_registry():
            return Records()
        wanted = Status(status) if status else None
        return self._registry.records.find(status=wanted, developer=developer, error=error)

    def logs(self, subject: Subject) -> builtins.list[LogEntry]:
        return self._registry.journal.entries(self.show(subject).submission_id)

    def chat(
        self,
        subject: Subject,
        message: str | None = None,
        *,
        request: ChatRequest | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> Reply:
        """Reply to `request` (fields or a file), with `fields` set and `message` added."""
        from audition.serving.caller import ServiceCaller

        if isinstance(request, str | os.PathLike):
            request = ChatRequest.from_file(read_fields(Path(request)))
        chat = validated(ChatRequest, {**dict(request or {}), **fields})
        if message is not None:
            chat = chat.followed_by(chat.user_name, message)
        record = self.show(subject)
        with ServiceCaller(record.serving_endpoint(), record.submission_id) as service:
            return service.chat(chat, timeout)

    def up(self) -> StackInfo:
        """Start the stack, and bring back each local service that is not running."""
        from audition.serving.caller import ServiceCaller

        api = self._stack.start()
        restarted = []
        for record in self.list(Status.DEPLOYED):
            if record.placement:  # On a cluster, which restarts it, and may be out of reach.
                continue
            with ServiceCaller(record.serving_endpoint(), record.submission_id) as service:
                if service.is_ready(timeout=10):
                    continue
            # One at a time: side by side, they would slow each other's stress checks.
            logger.info("Bringing %s back", record.submission_id)
            restarted.append(self.wait(self.redeploy(record)))
        return StackInfo(
            home=str(self._home.root),
            prefect_url=api.url.removesuffix("/api"),
            prefect_api_url=api.url,
            restored=[r.submission_id for r in restarted if r.status == Status.DEPLOYED],
            not_restored=[r.submission_id for r in restarted if r.status != Status.DEPLOYED],
        )

    def down(self) -> StackInfo:
        """Stop every process of this home. Deployed models stay `deployed`, for `up` to restore."""
        return StackInfo(home=str(self._home.root), stopped_processes=self._stack.stop())

    @property
    def prefect_url(self) -> str | None:
        """The address of the Prefect UI, if a server is running."""
        return api.url.removesuffix("/api") if (api := self._stack.api()) else None

    def _has_registry(self) -> bool:
        if self._registry.database.revision() is None:
            return False
        self._registry.database.prepare()
        return True

    def _start_run(self, api: PrefectApi, flow: str, ticket: Ticket, **parameters: Any) -> Record:
        submissions, submission_id = self._registry.submissions, ticket.submission_id
        try:
            run_id = api.start_run(
                flow, submission_id, {"submission_id": submission_id, **parameters}
            )
        except BaseException as error:
            submissions.fail(ticket, explain(error).failure, actor=caller())
            raise
        submissions.assign(submission_id, run_id)
        return self.show(submission_id)

    def _run_to_end(self, flow: str, record: Record, reason: str) -> Record:
        submission_id = record.submission_id
        parameters = {"submission_id": submission_id, "reason": reason, "actor": caller()}
        run_id = self._stack.start().start_run(flow, submission_id, parameters)
        state = Waiter(self._stack, self._registry, None).until_finished(submission_id, run_id)
        if state.type != "COMPLETED":
            raise TransientError(
                "run_failed",
                f"The {flow} of {submission_id} ended as {state.type}. {state.message}",
                f"Read `audition logs {submission_id}`, then run it again; it resumes.",
            )
        return self.show(submission_id)
