from prefect import flow

from audition.tasks.repairs import carry_out_all
from audition.tasks.survey import publish_reconciliation, take_stock


@flow(persist_result=False)
def reconcile(dry_run: bool = False) -> None:
    """Compare the registry with what is running and stored, and repair what a crash has left.

    Args:
        dry_run: Only log and publish what would be done.
    """
    survey = take_stock()
    outcome = survey.plan if dry_run else carry_out_all(survey)
    publish_reconciliation(outcome, dry_run)
    if outcome.failed and (failure := outcome.failed[0].error):
        raise failure.exception()
