from prefect import flow

from audition.tasks.selftest import check_node, publish_selftest


@flow(persist_result=False)
def selftest() -> None:
    """Check quantizing, generation, ranking and training on a node of the GPU pool."""
    publish_selftest(check_node())
