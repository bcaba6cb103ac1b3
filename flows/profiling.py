from prefect import flow

from audition.tasks.follow_ups import end_interrupted, following_up
from audition.tasks.profiling import (
    create_profiler,
    delete_interrupted_profiler,
    delete_profiler,
    reserve_profiler_gpus,
    sweep_load,
    wait_for_profiler,
)
from audition.tasks.report import publish_profile


@flow(
    flow_run_name="{submission_id}",
    persist_result=False,
    on_cancellation=[delete_interrupted_profiler, end_interrupted],
    on_crashed=[delete_interrupted_profiler, end_interrupted],
)
def profile(submission_id: str) -> None:
    """Measure the load that a deployed model holds, on a second service that is then removed.

    Args:
        submission_id: A deployed submission.
    """
    with following_up(submission_id, "profile") as turn:
        delete_profiler(turn)
        # Not `finally`: a run whose pod is deleted goes on in another, with a service of its own.
        try:
            reserve_profiler_gpus(turn)
            endpoint = create_profiler(turn)
            wait_for_profiler(turn, endpoint)
            sweep_load(turn, endpoint)
        except Exception:
            delete_profiler(turn)
            raise
        delete_profiler(turn)
        publish_profile(submission_id, return_state=True)
