from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from audition.base.errors import SupersededError
from audition.records import Status
from audition.registry import slots
from audition.registry.slots import Room
from tests.support.services import join, lifecycle_in


@pytest.fixture
def ask(registry):
    def ask(ticket, count=1, budget=1, purpose="chat", name=None, most=None):
        join(registry, ticket, name, count, purpose)
        return registry.slots.ask(ticket, purpose, Room(most, budget))

    return ask


@pytest.fixture
def release(registry, tmp_path):
    return lifecycle_in(registry, tmp_path).release


def deploy(registry, ticket):
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")


def test_beyond_the_budget_a_submission_waits_and_shows_its_place(registry, register, ask, release):
    first, second, third = tickets = [register() for _ in range(3)]
    assert [ask(ticket) for ticket in tickets] == [None, 1, 2]
    assert [record.queue_position for record in registry.records.find()] == [None, 1, 2]
    assert registry.records.listed() == [record.listed() for record in registry.records.find()]
    assert "number 2 in the queue" in str(registry.records.get(third.submission_id))
    release(first)
    assert [ask(third), ask(second), ask(second), ask(third)] == [2, None, None, 1]


def test_developers_take_turns(registry, register, ask, release):
    names = ["ann"] * 4 + ["bob"] * 2 + ["cy"]
    waiting = {register(actor=name): name for name in names}
    holder, served = next(iter(waiting)), []
    while waiting:
        (holder,) = [ticket for ticket in waiting if ask(ticket) is None]
        served.append(waiting.pop(holder))
        release(holder)
    assert served == ["ann", "bob", "cy", "ann", "bob", "ann", "ann"]


def test_a_large_claim_is_not_starved_by_small_ones(registry, register, ask):
    holder, large, small = (register(actor=name) for name in "abc")
    assert [ask(holder, 1, 4), ask(large, 4, 4), ask(small, 1, 4)] == [None, 1, 2]
    assert ask(small, 1, budget=6) is None


def test_a_race_never_grants_more_than_the_budget(registry, register, ask):
    tickets = [register() for _ in range(12)]
    with ThreadPoolExecutor(6) as pool:
        places = list(pool.map(lambda ticket: ask(ticket, 2, 5), tickets))
    assert (places.count(None), registry.slots.gpus_in_use()) == (2, 4)


def test_a_profiler_counts_and_can_be_released_alone(registry, register, ask, release):
    served, other = register(), register()
    ask(served, budget=2)
    deploy(registry, served)
    assert ask(served, 1, 2, "profiler") is None
    assert ask(other, budget=2) == 1
    release(served, ["profiler"])
    assert (ask(other, budget=2), registry.slots.gpus_in_use()) == (None, 2)


@pytest.mark.parametrize(("wanted", "place"), [(1, None), (2, 2)])
def test_a_redeploy_keeps_its_gpus_unless_it_needs_more(
    registry, register, ask, release, wanted, place
):
    old, other = register(actor="a"), register(actor="b")
    assert (ask(old, 1, 2), ask(other, 2, 2)) == (None, 1)
    deploy(registry, old)
    new = registry.submissions.reopen(old.submission_id, actor="a")
    join(registry, new, gpus=wanted)
    release(old)
    assert ask(new, wanted, 2) == place


def test_one_that_is_torn_down_leaves_the_queue(registry, register, ask):
    _, doomed, last = tickets = [register() for _ in range(3)]
    assert [ask(ticket) for ticket in tickets] == [None, 1, 2]
    registry.submissions.move(doomed.submission_id, Status.TEARING_DOWN, actor="op", reason="")
    assert ask(last) == 1
    with pytest.raises(SupersededError):
        ask(doomed)


def test_one_whose_run_has_died_holds_nobody_up(registry, register, ask, release, monkeypatch):
    holder, dead, last = tickets = [register() for _ in range(3)]
    assert [ask(ticket) for ticket in tickets] == [None, 1, 2]
    later = slots.now() + slots.PATIENCE + timedelta(seconds=1)
    monkeypatch.setattr(slots, "now", lambda: later)
    release(holder)
    assert (ask(last), ask(dead)) == (None, 1)


def test_a_waiting_profiler_holds_no_deploy_up(registry, register, ask):
    served, later = register(), register()
    ask(served, 2, budget=3)
    deploy(registry, served)
    assert ask(served, 2, 3, "profiler") == 1
    assert ask(later, 1, budget=3) is None


def test_a_variant_needs_no_room_and_waits_in_its_services_place(registry, register, ask, release):
    first, variant, waiting, its_variant, last = (register() for _ in range(5))
    names = {first: "a", variant: "a", waiting: "b", its_variant: "b", last: "c"}

    def places():
        return [ask(ticket, 1, None, name=name, most=1) for ticket, name in names.items()]

    assert places() == [None, None, 1, 1, 2]
    assert [record.queue_position for record in registry.records.find()] == [None, None, 1, 1, 2]
    release(first)
    del names[first]
    assert (places(), registry.slots.gpus_in_use()) == ([None, 1, 1, 2], 1)
    release(variant)
    del names[variant]
    assert places() == [None, None, 1]


def test_a_service_keeps_its_room_until_it_has_stopped(registry, register, ask, release):
    holder, waiting = register(), register()
    assert (ask(holder), ask(waiting)) == (None, 1)
    registry.sharing.leave(holder, ["chat"])
    assert ask(waiting) == 1
    release(holder)
    assert ask(waiting) is None
