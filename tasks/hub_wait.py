"""A deploy's access to the Hub, and the stage that its record shows during a rate limit."""

from collections.abc import Callable

from audition.blocks import HubCredentials
from audition.checkpoint.reading.rate_limits import Patience, countdown
from audition.checkpoint.reading.source import HubAccess
from audition.registry import Ticket
from audition.tasks.stage import registry, stage
from audition.tasks.termination import end_if_told_to

HUB_WAIT = "wait_for_hub"


def deploy_access(
    ticket: Ticket, stage_name: str, check: Callable[[], None], *, for_house: bool = False
) -> HubAccess:
    """Return the submission's access, or `for_house` the operator's, to read a named reward model.

    A wait calls `check` each second, which raises to end it.
    """
    submissions, submission_id = registry().submissions, ticket.submission_id

    def wait(message: str, seconds: int) -> None:
        check()
        with stage(ticket, stage_name) as current:
            current.warn(message)
            for done in countdown(seconds):
                end_if_told_to()
                check()
                registry().journal.update_stage(ticket, stage_name, done=done, total=seconds)

    if for_house:
        return HubCredentials.current().access(None, patience=Patience(wait))
    return HubCredentials.current().access(
        submissions.submitted(submission_id).hub_token_block,
        remote=submissions.is_remote(submission_id),
        patience=Patience(wait),
    )


def has_waited_for_hub(ticket: Ticket) -> bool:
    stages = registry().records.get(ticket.submission_id).stages
    return any(each.name.startswith(HUB_WAIT) for each in stages)
