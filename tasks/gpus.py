"""Chooses a service's GPUs, and waits until the budget has room for them."""

import time

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks.current import current_services
from audition.registry import Ticket
from audition.tasks.service import remove_services
from audition.tasks.stage import MINUTE, registry, retrying, stage

_POLL_SECONDS = 2
_POLLS_PER_SETTINGS = 10
_SPELL_SECONDS = 30 * MINUTE


def wait_for_gpus(ticket: Ticket) -> None:
    """For as long as it takes. Each spell of waiting is a task with a deadline of its own."""
    while not reserve_gpus(ticket):
        pass


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=_SPELL_SECONDS + 10 * MINUTE)
def reserve_gpus(ticket: Ticket) -> bool:
    with stage(ticket, "reserve_gpus") as current:
        end, said = time.monotonic() + _SPELL_SECONDS, None
        while time.monotonic() < end:
            # Read again and again, so that a raised budget reaches those who are waiting.
            gpus, budget = _needs(ticket)
            for _ in range(_POLLS_PER_SETTINGS):
                if (place := registry().gpus.ask(ticket, "chat", gpus, budget)) is None:
                    current.log(f"GPUs reserved: {gpus}." if gpus else "No GPU is needed.")
                    return True
                if said != (said := place):
                    current.log(f"Number {place} in the queue, for {gpus} of {budget} GPUs.")
                time.sleep(_POLL_SECONDS)
        current.finished = False
        return False


def _needs(ticket: Ticket) -> tuple[int, int | None]:
    services, submission_id = current_services(), ticket.submission_id
    footprint = registry().submissions.footprint(submission_id)
    placement = services.place(footprint, registry().records.get(submission_id).submission)
    registry().submissions.update(ticket, placement=placement and placement.to_dict())
    registry().gpus.inherit(ticket, gpus := services.gpus_held(placement))
    # An earlier service that kept its GPUs while this one waited for more could wait for ever.
    if ticket.epoch > 1:
        remove_services(Ticket(submission_id, ticket.epoch - 1))
    return gpus, services.gpu_budget
