from typing import Annotated

from prefect import flow
from pydantic import Field

from audition.flows.deactivate import deactivate
from audition.scoring.floors import first_shortfall
from audition.tasks.evaluation import check_floors, choose_topics, score_topic, wait_until_awake
from audition.tasks.follow_ups import end_interrupted, following_up
from audition.tasks.report import publish_scores


@flow(
    flow_run_name="{submission_id}",
    persist_result=False,
    on_cancellation=[end_interrupted],
    on_crashed=[end_interrupted],
)
def evaluate(
    submission_id: str,
    samples: Annotated[int, Field(ge=1)] | None = None,
    topics: list[str] | None = None,
    fresh: bool = False,
) -> None:
    """Score a deployed model, carrying on from the replies that are saved.

    Args:
        submission_id: A deployed submission.
        samples: Replies for each score. Left out: the setting `evaluation.samples`.
        topics: Only these. Left out: all that are enabled.
        fresh: Drop the saved replies first.
    """
    with following_up(submission_id, "evaluate") as turn:
        try:
            chosen = choose_topics(turn, topics, fresh)
            wait_until_awake(turn)
            reason, unjudged = first_shortfall(chosen, lambda t: score_topic(turn, t, samples))
            if reason:
                deactivate(submission_id, reason, actor="its evaluation")
                return
            check_floors(topics)
            if unjudged:
                raise unjudged
        finally:
            publish_scores(submission_id, return_state=True)
