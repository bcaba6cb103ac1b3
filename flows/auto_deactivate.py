from prefect import flow

from audition.flows.teardown import teardown
from audition.records.arena import Action
from audition.registry import Ticket
from audition.tasks.promotion import promote_challengers
from audition.tasks.retirement import (
    load_retirement_policy,
    mark_carried_out,
    publish_evidence,
    purge_training_data,
    rate_and_decide,
    record_decision,
)
from audition.tasks.service import stop_service


@flow(name="auto-deactivate", persist_result=False)
def auto_deactivate(dry_run: bool = False) -> None:
    """Promote proven challengers, retire proven losers, and tear down those long out of service.

    Args:
        dry_run: Only log and publish what would be done.
    """
    policy = load_retirement_policy()
    # First, since a new champion is not retired. If this fails, the rest still goes on.
    promoting = promote_challengers(policy, dry_run, return_state=True)
    if dry_run:
        publish_evidence(rate_and_decide(policy).actions, dry_run)
        return
    actions = record_decision(rate_and_decide(policy), policy)
    publish_evidence(actions, dry_run, return_state=True)
    failures = []
    for action in actions:
        try:
            carry_out(action)
        except Exception as error:  # It holds up no other, and the next run takes it up.
            failures.append(error)
    purge_training_data()
    if failures:
        raise failures[0]
    promoting.result()


def carry_out(action: Action) -> None:
    if action.action == "teardown":
        teardown(action.target, action.reason)
    else:
        # By epoch, not through the deactivate flow, which would also stop a redeploy made since.
        stop_service(Ticket(action.target, action.evidence.epoch))
    mark_carried_out(action)
