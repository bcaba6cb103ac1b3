"""Records the end of a flow run that could not record it itself.

`reconcile`, the flows' hooks and a waiting client all come here, so they write the same thing.
"""

from audition.base.errors import Failure, PermanentError, TransientError
from audition.records import Status
from audition.registry import Registry, Ticket
from audition.registry.ledger import ACTOR, Entry


def run_failure(state: str, message: str | None = None, remedy: str = "redeploy") -> Failure:
    """Return the failure of a run that has ended in this Prefect state without a result."""
    if state in ("CANCELLING", "CANCELLED"):
        fix = f"To start again, {remedy}."
        return PermanentError("cancelled", "Its flow run was cancelled.", fix).failure
    return crash(f"Its flow run ended as {state} without a result. {message or ''}".strip(), remedy)


def crash(message: str, remedy: str = "redeploy") -> Failure:
    fix = f"Read its run's log in the Prefect UI and check the free memory, then {remedy}."
    return TransientError("run_crashed", message, fix).failure


def follow_up_remedy(flow: str) -> str:
    return f"run `audition {flow}` again"


def settle_run(registry: Registry, run_id: str, state: str, message: str, *, actor: str) -> None:
    """Fail the deploy, or end the follow-up, that this ended run has left unfinished, if any."""
    if ticket := registry.submissions.ticket_of_run(run_id):
        settle(registry, ticket, run_failure(state, message), actor=actor)
    if lease := registry.follow_ups.turn_of_run(run_id):
        registry.follow_ups.end(run_id, run_failure(state, message, follow_up_remedy(lease.flow)))


def settle(
    registry: Registry,
    seen: Ticket | Entry,
    failure: Failure,
    *,
    actor: str = ACTOR,
    again: bool = False,
) -> Ticket | None:
    """Record a submission's failure. Returns None, and records none, if it has moved on.

    A run names the submission by its ticket. `reconcile` gives the entry that it saw, which may be
    of a deployed one, and with `again` it gets the ticket of a new epoch.
    """
    if isinstance(seen, Ticket):
        registry.journal.close_stages(seen)
        return seen if registry.submissions.fail(seen, failure, actor=actor) else None
    if seen.status == Status.PENDING:
        registry.journal.close_stages(Ticket(seen.id, seen.epoch))
    return registry.upkeep.settle(seen, failure, again=again)
