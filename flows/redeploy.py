from prefect import flow

from audition.flows.deploy import bring_up
from audition.tasks.abandon import abandon_interrupted
from audition.tasks.follow_ups import trigger_follow_ups
from audition.tasks.status import reopen


@flow(
    flow_run_name="{submission_id}",
    persist_result=False,
    on_cancellation=[abandon_interrupted],
    on_crashed=[abandon_interrupted],
)
def redeploy(submission_id: str) -> None:
    """Start a submission's service again, on the commit and the artifacts that it had.

    Args:
        submission_id: A submission that is inactive, failed or deployed.
    """
    bring_up(ticket := reopen(submission_id))
    trigger_follow_ups(ticket, return_state=True)
