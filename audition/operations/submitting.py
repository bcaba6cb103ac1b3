"""Starts a submission's runs, for the operator or for a caller of the gateway."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from audition.base.errors import AuditionError, RefusedError, TransientError, explain
from audition.embedded.control import Stack
from audition.operations.waiting import CANCELLED
from audition.records import Cancellable, Record, Status
from audition.registry import Registry, Ticket
from audition.registry.submissions import refuse_unless_allowed
from audition.submission import Submission

_RUN_SECONDS = 20


@dataclass(frozen=True)
class Submitter:
    stack: Stack
    registry: Registry
    actor: str
    remote: bool = False
    max_active: int | None = None
    is_admin: bool = True

    @property
    def token_block(self) -> str:
        """The Secret block that this submitter's Hub token is saved in."""
        return f"hub-token-{self._own('token')[:24]}"

    def submit(
        self,
        submission: Submission,
        *,
        follow_ups: bool,
        hub_token: str | None = None,
        idempotency_key: str | None = None,
    ) -> Record:
        if hub_token is not None:
            hub_token = _checked_token(hub_token)
            submission = submission.model_copy(update={"hub_token_block": self.token_block})
        api, submissions = self.stack.start(), self.registry.submissions
        ticket = submissions.register(
            submission,
            actor=self.actor,
            idempotency_key=idempotency_key and f"caller:{self._own(idempotency_key)}",
            remote=self.remote,
            max_active=self.max_active,
        )
        if idempotency_key and submissions.submitted(ticket.submission_id) != submission:
            raise RefusedError(
                "idempotency_conflict",
                f"That idempotency key belongs to {ticket.submission_id}, which has other fields.",
                "Use a new key for each new submission.",
            )
        record = self.registry.records.get(ticket.submission_id)
        if (record.status, record.epoch, record.flow_run_id) != (Status.PENDING, 1, None):
            return record  # A repeat of a request that got as far as its run.
        with self._failing(ticket):
            if hub_token:
                api.save_secret(self.token_block, hub_token)
            run_id = api.start_run(
                "deploy",
                record.submission_id,
                {"submission_id": record.submission_id, "follow_ups": follow_ups},
                key=f"{record.submission_id} {record.timestamp.isoformat()}",
            )
        return self._assigned(ticket, run_id)

    def redeploy(self, submission_id: str) -> Record:
        """The run is started first, so that a model whose run cannot start stays as it was."""
        api, submissions = self.stack.start(), self.registry.submissions
        most, by_owner = self.max_active, not self.is_admin
        submissions.refuse_unless_reopenable(submission_id, max_active=most, by_owner=by_owner)
        parameters = {"submission_id": submission_id, "reopened_by_caller": True}
        run_id = api.start_run("redeploy", submission_id, parameters)
        try:
            submissions.reopen(
                submission_id, actor=self.actor, run_id=run_id, max_active=most, by_owner=by_owner
            )
        except AuditionError:
            with suppress(TransientError):  # The run would find nothing to do, and end.
                api.cancel_run(run_id)
            raise
        return self.registry.records.get(submission_id)

    def stop(self, flow: str, record: Record, reason: str) -> str | None:
        """Start `deactivate` or `teardown`. The run's id, or None if nothing is left to do."""
        submission_id = record.submission_id
        if flow == "teardown" and record.status == Status.TORNDOWN:
            return None
        if flow == "deactivate" and record.status != Status.INACTIVE:
            refuse_unless_allowed(submission_id, record.status, Status.INACTIVE)
        parameters: dict[str, object] = {"submission_id": submission_id, "reason": reason}
        parameters["actor"] = self.actor
        if flow == "deactivate":
            parameters["by_owner"] = not self.is_admin
        return self.stack.start().start_run(flow, submission_id, parameters)

    def cancel(self, record: Record, flow: Cancellable) -> str | None:
        """The id of the run that is told to stop, or None if none is under way."""
        if flow == "deploy":
            run_id = self._deploying(record)
        else:
            run = record.follow_ups.get(flow)
            run_id = run.flow_run_id if run and not run.has_ended else None
        if not run_id:
            return None
        api = self.stack.start()
        api.cancel_run(run_id)
        if api.run_state(run_id).type == "CANCELLED":  # It had not started, and has no hook to run.
            self.registry.follow_ups.end(run_id, CANCELLED)
            if ticket := self.registry.submissions.ticket_of_run(run_id):
                self.registry.submissions.fail(ticket, CANCELLED, actor=self.actor)
        return run_id

    def _deploying(self, record: Record) -> str | None:
        """A submission is `pending` a moment before it has a run. If none comes, it is failed."""
        deadline = time.monotonic() + _RUN_SECONDS
        while record.status == Status.PENDING and not record.flow_run_id:
            if time.monotonic() > deadline:
                ticket = Ticket(record.submission_id, record.epoch)
                self.registry.submissions.fail(ticket, CANCELLED, actor=self.actor)
            time.sleep(0.2)
            record = self.registry.records.get(record.submission_id)
        return record.flow_run_id if record.status == Status.PENDING else None

    @contextmanager
    def _failing(self, ticket: Ticket) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.registry.submissions.fail(ticket, explain(error).failure, actor=self.actor)
            raise

    def _assigned(self, ticket: Ticket, run_id: str) -> Record:
        self.registry.submissions.assign(ticket.submission_id, run_id)
        return self.registry.records.get(ticket.submission_id)

    def _own(self, text: str) -> str:
        """A name that no other submitter's can equal, not even a namesake of the operator's."""
        return hashlib.sha256(ascii((self.remote, self.actor, text)).encode()).hexdigest()


def checked_status(status: str | None) -> Status | None:
    if status and status not in list(Status):
        raise RefusedError(
            "invalid_field", f"{status!r:.80} is not a status.", f"Use one of {', '.join(Status)}."
        )
    return Status(status) if status else None


def _checked_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{1,4096}", token := token.strip()):
        raise RefusedError(
            "hub_token_invalid",
            "The Hub token is empty, or has spaces or characters that no token has.",
            "Copy a read token from the Hub's settings.",
        )
    return token
