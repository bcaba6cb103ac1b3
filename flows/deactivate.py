from prefect import flow

from audition.records import Status
from audition.tasks.report import reporting
from audition.tasks.service import stop_service
from audition.tasks.status import mark


@flow(flow_run_name="{submission_id}", persist_result=False)
def deactivate(
    submission_id: str,
    reason: str = "deactivated",
    actor: str | None = None,
    by_owner: bool = False,
) -> None:
    """Stop serving a submission. Its artifacts are kept for a redeploy.

    Args:
        submission_id: A deployed submission.
        reason: Why, for its status history.
        actor: Who asks, for its status history. Left out: this flow run.
        by_owner: Its developer asks, who may then redeploy it. Otherwise only an admin may.
    """
    ticket = mark(submission_id, Status.INACTIVE, reason, actor, by_owner)
    with reporting(submission_id):
        stop_service(ticket)
