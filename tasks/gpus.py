"""Chooses a service's GPUs, and waits until the budget has room for them."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.polling import wait_until
from audition.blocks import current_services
from audition.registry import Ticket
from audition.tasks.service import remove_services
from audition.tasks.stage import MINUTE, registry, retrying, stage

_POLL_SECONDS = 2
_REREAD_SECONDS = 20
_SPELL_SECONDS = 30 * MINUTE


def wait_for_gpus(ticket: Ticket) -> None:
    """Wait for as long as it takes. Each spell of waiting is a task with a deadline of its own."""
    while not reserve_gpus(ticket):
        pass


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=_SPELL_SECONDS + 10 * MINUTE)
def reserve_gpus(ticket: Ticket) -> bool:
    with stage(ticket, "reserve_gpus") as current:
        last_place = None

        def is_granted(gpus: int, budget: int | None) -> bool:
            nonlocal last_place
            place = registry().gpus.ask(ticket.service(), gpus, budget)
            if place is None:
                current.log(f"GPUs reserved: {gpus}." if gpus else "No GPU is needed.")
            elif place != last_place:
                current.log(f"Number {place} in the queue, for {gpus} of {budget} GPUs.")
            last_place = place
            return place is None

        def ask_for_a_while() -> bool:
            needs = _place(ticket)
            return wait_until(
                lambda: is_granted(*needs), every=_POLL_SECONDS, seconds=_REREAD_SECONDS
            )

        current.finished = wait_until(ask_for_a_while, every=0, seconds=_SPELL_SECONDS)
        return current.finished


def _place(ticket: Ticket) -> tuple[int, int | None]:
    """Choose the service's GPUs. Returns their number, and the budget."""
    # The one block that a run reads again, so that a new budget reaches those who are waiting.
    services, submission_id = current_services().reread(), ticket.submission_id
    footprint = registry().submissions.footprint(submission_id)
    placement = services.place(footprint, registry().records.get(submission_id).submission)
    registry().results.save(ticket, "placement", placement)
    gpus = services.gpus_held(placement)
    registry().gpus.inherit(ticket.service(), gpus)
    # An earlier service that kept its GPUs while this one waited for more could wait for ever.
    if ticket.epoch > 1:
        remove_services(Ticket(submission_id, ticket.epoch - 1))
    return gpus, services.gpu_budget
