"""Registers submissions and changes their status, each time by compare-and-set."""

import getpass
import os
from dataclasses import asdict, dataclass
from typing import Any, Literal, assert_never

import sqlalchemy as sa

from audition.base import naming
from audition.base.errors import Failure, RefusedError, SupersededError
from audition.base.redaction import redact
from audition.checkpoint.checking.placement import Footprint
from audition.records import TRANSITIONS, Status
from audition.registry import tables
from audition.registry.database import Repository, upsert
from audition.registry.members import refuse_if_member
from audition.registry.ownership import not_found, refuse_over_quota
from audition.registry.tables import now, submissions
from audition.submission import Submission
from audition.submission.location import display_name

StoppedBy = Literal["owner", "operator", "schedule"]


@dataclass(frozen=True)
class Ticket:
    """A run's right to deploy a submission. It lapses at the next change of status."""

    submission_id: str
    epoch: int


def caller() -> str:
    """Return the name of the user who runs this process."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid-{os.getuid()}"


class Submissions(Repository):
    def register(
        self,
        submission: Submission,
        *,
        actor: str,
        idempotency_key: str | None = None,
        remote: bool = False,
        max_active: int | None = None,
        follow_ups: bool = True,
    ) -> Ticket:
        """Add a `pending` submission under the next id. A repeated key adds nothing."""
        name = display_name(submission.model_repo)
        slug, developer = naming.slug(name), submission.developer_uid or actor
        with self._database.writing() as connection:
            same_key = submissions.select().filter_by(idempotency_key=idempotency_key)
            row = connection.execute(same_key).first() if idempotency_key else None
            if row:
                return Ticket(row.id, row.epoch)
            refuse_over_quota(connection, developer, max_active)
            latest = sa.select(sa.func.max(submissions.c.version)).where(submissions.c.slug == slug)
            version = (connection.scalar(latest) or 0) + 1
            # Two long names can share a cut slug and a hash.
            while _row(connection, naming.submission_id(name, version)):
                version += 1
            submission_id = naming.submission_id(name, version)
            connection.execute(
                submissions.insert().values(
                    id=submission_id,
                    slug=slug,
                    version=version,
                    idempotency_key=idempotency_key,
                    created_at=now(),
                    developer_uid=developer,
                    remote=remote,
                    status=Status.PENDING,
                    epoch=1,
                    submitted=submission.model_dump(mode="json"),
                )
            )
            _note_change(connection, submission_id, Status.PENDING, actor, "submitted")
            if not follow_ups:
                _choose_follow_ups(connection, submission_id, False)
            return Ticket(submission_id, 1)

    def reopen(
        self,
        submission_id: str,
        *,
        actor: str,
        run_id: str | None = None,
        max_active: int | None = None,
        by_owner: bool = False,
        follow_ups: bool | None = None,
    ) -> Ticket:
        """Start a new epoch for a redeploy. `by_owner` means that a developer asks for it."""
        with self._database.writing() as connection:
            row = _reopenable(connection, submission_id, max_active, by_owner)
            if follow_ups is not None:
                _choose_follow_ups(connection, submission_id, follow_ups)
            return start_epoch(connection, row, actor, "redeploy", run_id)

    def refuse_unless_reopenable(
        self, submission_id: str, *, max_active: int | None, by_owner: bool
    ) -> None:
        with self._database.reading() as connection:
            _reopenable(connection, submission_id, max_active, by_owner)

    def assign(self, submission_id: str, run_id: str) -> Ticket | None:
        """Give a `pending` submission to this run, unless another run has it."""
        with self._database.writing() as connection:
            row = existing(connection, submission_id)
            if row.status != Status.PENDING or row.flow_run_id not in (None, run_id):
                return None
            _update(connection, submission_id, flow_run_id=run_id)
            return Ticket(submission_id, row.epoch)

    def ticket_of_run(self, run_id: str) -> Ticket | None:
        """Return the ticket of the `pending` submission that this run is deploying, if any."""
        query = sa.select(submissions.c.id, submissions.c.epoch)
        row = self._database.first(query.filter_by(flow_run_id=run_id, status=Status.PENDING))
        return Ticket(row.id, row.epoch) if row else None

    def check(self, ticket: Ticket) -> None:
        with self._database.reading() as connection:
            check_ticket(connection, ticket)

    def succeed(self, ticket: Ticket, endpoint: str, *, actor: str) -> None:
        with self._database.writing() as connection:
            row = existing(connection, ticket.submission_id)
            if (row.status, row.epoch) == (Status.DEPLOYED, ticket.epoch):
                return  # A retry, after the first try's answer was lost.
            check_ticket(connection, ticket)
            reason = "passed the stress check"
            change_status(connection, row, Status.DEPLOYED, actor, reason, endpoint=endpoint)

    def fail(self, ticket: Ticket, failure: Failure, *, actor: str) -> bool:
        """Record the failure and return True, or return False if the ticket has lapsed."""
        with self._database.writing() as connection:
            try:
                row = check_ticket(connection, ticket)
            except SupersededError:
                return False
            change_status(
                connection, row, Status.FAILED, actor, failure.code, error=asdict(failure)
            )
            return True

    def move(
        self, submission_id: str, status: Status, *, actor: str, reason: str, by_owner: bool = False
    ) -> Ticket:
        """Deactivate or tear down. Asking again for what has happened adds no history."""
        with self._database.writing() as connection:
            row = existing(connection, submission_id)
            already_torn_down = (row.status, status) == (Status.TORNDOWN, Status.TEARING_DOWN)
            if row.status != status and not already_torn_down:
                change_status(connection, row, status, actor, reason)
            # The operator overrides whoever deactivated it before, and an owner does not.
            if status == Status.INACTIVE and not (by_owner and row.stopped_by):
                _update(connection, submission_id, stopped_by="owner" if by_owner else "operator")
            return Ticket(submission_id, row.epoch)

    def submitted(self, submission_id: str) -> Submission:
        """Return the submission as it came in, before preflight fitted it."""
        return Submission.model_validate(self._existing(submission_id).submitted)

    def first_with_key(self, start: str) -> tuple[str, str] | None:
        """Return the id and idempotency key of the first submission whose key starts so."""
        key = submissions.c.idempotency_key
        query = sa.select(submissions.c.id, key).where(key.startswith(start, autoescape=True))
        row = self._database.first(query.order_by(submissions.c.created_at))
        return (row.id, row.idempotency_key) if row else None

    def is_remote(self, submission_id: str) -> bool:
        return bool(self._existing(submission_id).remote)

    def sharing_scope(self, submission_id: str) -> str | None:
        """Return the one developer with whom it may share a service, or None for everyone."""
        row = self._existing(submission_id)
        return None if row.is_public else str(row.developer_uid)

    def footprint(self, submission_id: str) -> Footprint:
        return Footprint.model_validate(self._existing(submission_id).footprint)

    def commits(self, submission_id: str) -> dict[str, dict[str, str]]:
        return dict(self._existing(submission_id).commits or {})

    def _existing(self, submission_id: str) -> sa.Row[Any]:
        with self._database.reading() as connection:
            return existing(connection, submission_id)


def existing(connection: sa.Connection, submission_id: str) -> sa.Row[Any]:
    if row := _row(connection, submission_id):
        return row
    raise not_found(connection, submission_id)


def check_ticket(connection: sa.Connection, ticket: Ticket) -> sa.Row[Any]:
    """Return the submission's row, or raise SupersededError if the ticket has lapsed."""
    row = existing(connection, ticket.submission_id)
    if (row.status, row.epoch) != (Status.PENDING, ticket.epoch):
        raise SupersededError.of(ticket.submission_id)
    return row


def refuse_unless_allowed(submission_id: str, current: Status, wanted: Status) -> None:
    if wanted in TRANSITIONS[current]:
        return
    verb = {Status.INACTIVE: "deactivated", Status.PENDING: "redeployed"}.get(wanted, wanted.value)
    match current:
        case Status.PENDING:
            fix = "Wait for its deploy to end, or tear it down."
        case Status.FAILED:
            fix = "It has no service to stop. Redeploy it, or tear it down."
        case Status.DEPLOYED | Status.INACTIVE | Status.TEARING_DOWN | Status.TORNDOWN:
            fix = f"`audition resubmit {submission_id}` deploys its settings under a new id."
        case _:
            assert_never(current)
    raise RefusedError("wrong_status", f"{submission_id} is {current} and cannot be {verb}.", fix)


def _reopenable(
    connection: sa.Connection, submission_id: str, max_active: int | None, by_owner: bool
) -> sa.Row[Any]:
    row = existing(connection, submission_id)
    refuse_unless_allowed(submission_id, Status(row.status), Status.PENDING)
    if by_owner and row.status == Status.DEPLOYED:  # It would be out of service meanwhile.
        refuse_if_member(connection, submission_id)
    if by_owner and row.stopped_by not in (None, "owner"):
        who = "The votes retired" if row.stopped_by == "schedule" else "The operator deactivated"
        raise RefusedError(
            "forbidden",
            f"{who} {submission_id}, and only an admin can undo that.",
            "Ask the operator to redeploy it, or resubmit it with changes as a new version.",
        )
    if row.status in (Status.INACTIVE, Status.FAILED):
        refuse_over_quota(connection, row.developer_uid, max_active)
    return row


def _row(connection: sa.Connection, submission_id: str) -> sa.Row[Any] | None:
    return connection.execute(submissions.select().filter_by(id=submission_id)).first()


def start_epoch(
    connection: sa.Connection, row: sa.Row[Any], actor: str, reason: str, run_id: str | None = None
) -> Ticket:
    """Make the submission `pending` again, without the last deploy's error and results."""
    fresh = {"epoch": row.epoch + 1, "flow_run_id": run_id, "error": None}
    change_status(connection, row, Status.PENDING, actor, reason, **fresh)
    connection.execute(tables.results.delete().filter_by(submission_id=row.id, flow="deploy"))
    return Ticket(row.id, row.epoch + 1)


def change_status(
    connection: sa.Connection,
    row: sa.Row[Any],
    status: Status,
    actor: str,
    reason: str,
    **values: Any,
) -> None:
    refuse_unless_allowed(row.id, Status(row.status), status)
    if status in (Status.INACTIVE, Status.TEARING_DOWN):
        refuse_if_member(connection, row.id)
    _update(
        connection, row.id, **{"status": status, "endpoint": None, "stopped_by": None, **values}
    )
    _note_change(connection, row.id, status, actor, reason)
    # A build belongs to a pending deploy. Without its lease it stops, and another may take over.
    leased = tables.artifacts.update().where(tables.artifacts.c.builder == row.id)
    connection.execute(leased.values(builder=None, builder_epoch=None, lease_expires_at=None))
    waiting = tables.service_references.delete().filter_by(submission_id=row.id, state="waiting")
    connection.execute(waiting)


def _choose_follow_ups(connection: sa.Connection, submission_id: str, wanted: bool) -> None:
    """Store the choice as a field of the record, under no flow, so that a redeploy keeps it."""
    where = {"submission_id": submission_id, "field": "wants_follow_ups", "key": ""}
    upsert(connection, tables.results, **where, flow="", value=wanted)


def _update(connection: sa.Connection, submission_id: str, **values: Any) -> None:
    connection.execute(submissions.update().where(submissions.c.id == submission_id).values(values))


def _note_change(
    connection: sa.Connection, submission_id: str, status: Status, actor: str, reason: str
) -> None:
    change, reason = {"submission_id": submission_id, "timestamp": now()}, redact(reason)
    _update(connection, submission_id, status_since=change["timestamp"])
    connection.execute(
        tables.status_changes.insert().values(**change, status=status, actor=actor, reason=reason)
    )
    message = f"Status is {status}: {reason} (by {actor})."
    connection.execute(tables.log_entries.insert().values(**change, level="INFO", message=message))
