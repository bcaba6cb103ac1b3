"""Chooses a service's GPUs, and waits until there is room for it."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.polling import wait_until
from audition.blocks import current_services
from audition.registry import Ticket
from audition.registry.slots import Room
from audition.tasks.service import join_service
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

        def is_granted(room: Room) -> bool:
            nonlocal last_place
            place = registry().slots.ask(ticket, "chat", room)
            if place is None:
                gpus = registry().sharing.service_of(ticket).gpus
                current.log(f"GPUs reserved: {gpus}." if gpus else "No GPU is needed.")
            elif place != last_place:
                current.log(f"Number {place} in the queue, for {room}.")
            last_place = place
            return place is None

        def ask_for_a_while() -> bool:
            room = _place(ticket)
            return wait_until(
                lambda: is_granted(room), every=_POLL_SECONDS, seconds=_REREAD_SECONDS
            )

        current.finished = wait_until(ask_for_a_while, every=0, seconds=_SPELL_SECONDS)
        return current.finished


def _place(ticket: Ticket) -> Room:
    """Choose the service's GPUs, and join it. Returns the room that all services have."""
    # The one block that a run reads again, so that a new budget reaches those who are waiting.
    services, submission_id = current_services().reread(), ticket.submission_id
    footprint = registry().submissions.footprint(submission_id)
    placement = services.place(footprint, registry().records.get(submission_id).submission)
    registry().results.save(ticket, "placement", placement)
    join_service(ticket, "chat")
    return Room(services.parking.max_running, services.gpu_budget)
