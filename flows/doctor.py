from prefect import flow

from audition.tasks.checkup import PARTS, check_part, publish_diagnosis


@flow(persist_result=False)
def doctor() -> None:
    """Check each configured service from where the flows run, and say what to fix."""
    publish_diagnosis([check_part(part) for part in PARTS])
