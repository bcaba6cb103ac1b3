from prefect import flow

from audition.tasks.node_cache import sweep_node_cache
from audition.tasks.repairs import carry_out_all, publish_reconciliation, take_stock


@flow(persist_result=False)
def reconcile(dry_run: bool = False) -> None:
    """Repair what a crash has left, and delete what is past its retention.

    Args:
        dry_run: Only log and publish what would be done.
    """
    planned = take_stock()
    outcome = planned.plan if dry_run else carry_out_all(planned)
    publish_reconciliation(outcome, dry_run)
    if not dry_run:
        sweep_node_cache()
    if outcome.failed and outcome.failed[0].error:
        raise outcome.failed[0].error.exception()
