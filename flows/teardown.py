from prefect import flow, get_run_logger

from audition.records import Status
from audition.tasks.node_cache import sweep_node_cache
from audition.tasks.release import release_artifacts
from audition.tasks.report import reporting
from audition.tasks.service import delete_service
from audition.tasks.status import is_torn_down, mark


@flow(flow_run_name="{submission_id}", persist_result=False)
def teardown(submission_id: str, reason: str = "teardown", actor: str | None = None) -> None:
    """Remove the service and the artifacts that no other submission uses. This is final.

    Args:
        submission_id: A submission in any status.
        reason: Why, for its status history.
        actor: Who asks, for its status history. Left out: this flow run.
    """
    if is_torn_down(submission_id):
        get_run_logger().info("%s is torn down already; there is nothing to do.", submission_id)
        return
    ticket = mark(submission_id, Status.TEARING_DOWN, reason, actor)
    with reporting(submission_id):
        delete_service(ticket)
        outcome = release_artifacts(ticket)
        sweep_node_cache(return_state=True)  # If it fails, `reconcile` tries again.
        mark(submission_id, Status.TORNDOWN, outcome)
