from typing import Any

from prefect import flow

from audition.tasks.improve import (
    discard_reward,
    gather_pairs,
    is_better,
    measure_rivals,
    submit_challenger,
    train_reward,
)
from audition.tasks.improve_run import clear_pairs, improving


@flow(persist_result=False, on_cancellation=[clear_pairs], on_crashed=[clear_pairs])
def improve(
    channel: str,
    training: dict[str, Any] | None = None,
    follow_ups: bool = True,
    actor: str | None = None,
) -> str | None:
    """Train a reward model on a channel's feedback and, if it is better, deploy a challenger.

    Args:
        channel: A channel that keeps its chats.
        training: Fields of a finetune file, such as base_model.
        follow_ups: After the challenger's deploy, score and profile it.
        actor: Who submits the challenger. Left out: the user that the flow runs as.
    """
    with improving(channel) as run:
        if gather_pairs(run):
            measure_rivals(run)
            trained = train_reward(run, training or {})
            if is_better(run, trained):
                submit_challenger(run, trained, follow_ups, actor)
            else:
                discard_reward(run, trained)
    return run.result.submission_id
