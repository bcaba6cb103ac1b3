from prefect import flow

from audition.tasks.repairs import carry_out_all, publish_reconciliation, take_stock


@flow(persist_result=False)
def reconcile(dry_run: bool = False) -> None:
    """Compare the registry with what is running and stored, and repair what a crash has left.

    Args:
        dry_run: Only log and publish what would be done.
    """
    planned = take_stock()
    outcome = planned.plan if dry_run else carry_out_all(planned)
    publish_reconciliation(outcome, dry_run)
    if outcome.failed and outcome.failed[0].error:
        raise outcome.failed[0].error.exception()
