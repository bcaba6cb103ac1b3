"""Which services hold the slots: on cases written out, and over simulated hours."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from audition.arena.parking import LEAST_STAY, QUIET, STAY_IN_LOADS, Demand, Tenant, choose
from audition.registry.slots import Room

NOW, LOAD = 10_000, 20
STAY = STAY_IN_LOADS * LOAD


def running(name, seconds=1000, **fields):
    """One that is in use, and has run for so long."""
    own = {"load_seconds": LOAD, "worth": 1, "used_at": NOW}
    return Tenant(name=name, holds_slot=True, since=NOW - seconds, **own | fields)


def parked(name, seconds=1000, **fields):
    return Tenant(name=name, holds_slot=False, since=NOW - seconds, **{"worth": 1} | fields)


def moves(*tenants, slots=2, gpus=None, **fields):
    chosen = choose(Demand(now=NOW, room=Room(slots, gpus), tenants=tenants, **fields))
    return list(chosen.park), list(chosen.wake)


def test_nothing_moves_unless_someone_waits_or_votes():
    tenants = running("a"), running("b", 500), parked("c")
    assert moves(*tenants) == ([], [])
    assert moves(*tenants, has_voters=True) == (["a"], ["c"])


@pytest.mark.parametrize(
    ("holder", "gives_way"),
    [
        (running("a", STAY), True),
        (running("a", STAY - 1), False),
        (running("a", LEAST_STAY - 1, load_seconds=0), False),
        (running("a", LOAD, used_at=0), True),
        (running("a", LOAD - 1, used_at=0), False),
        (running("a", is_pinned=True), False),
        (running("a", is_busy=True), False),
    ],
)
def test_a_chat_takes_the_slot_of_one_that_has_had_its_stay_or_is_not_in_use(holder, gives_way):
    expected = (["a"], ["b"]) if gives_way else ([], [])
    assert moves(holder, parked("b", wanted_at=NOW), slots=1) == expected


def test_a_deploy_is_made_room_for_and_nobody_else_takes_that():
    deploy = parked("new", wanted_at=NOW - 5)
    others = running("a", 10), parked("c", wanted_at=NOW), parked("d")
    assert moves(running("b"), *others, deploys=[deploy]) == (["b"], [])
    assert moves(*others, deploys=[deploy], has_voters=True) == ([], [])


def test_as_few_go_as_make_room_in_the_gpu_budget():
    holders = running("small", 5000, gpus=1), running("large", gpus=4)
    assert moves(*holders, parked("c", gpus=4, wanted_at=0), slots=9, gpus=5) == (["large"], ["c"])


def test_one_that_could_never_fit_beside_the_pinned_holds_nobody_up():
    waiting = parked("large", gpus=4, wanted_at=0), parked("small", gpus=1, wanted_at=1)
    assert moves(running("a", gpus=1, is_pinned=True), *waiting, gpus=4) == ([], ["small"])
    full = Demand(now=NOW, room=Room(1), tenants=[running("a", is_pinned=True), *waiting])
    assert choose(full) == ({}, {}, ["large", "small"])


def test_voters_do_not_take_the_slot_of_a_model_that_is_being_chatted_with():
    tenants = running("chatted", 5000, chatted_at=NOW - 5), running("b", STAY - 1), parked("c")
    assert moves(*tenants, has_voters=True) == ([], [])


def test_the_idle_are_parked_and_only_voters_bring_them_back():
    idle = {"slots": None, "idle_seconds": 300}
    assert moves(running("a", used_at=NOW - 300), running("b"), parked("c"), **idle) == (["a"], [])
    assert moves(parked("barred", worth=0), parked("c"), has_voters=True, **idle) == ([], ["c"])


def test_one_that_was_just_woken_is_not_idle_before_its_first_user_has_come():
    idle = {"slots": None, "idle_seconds": 1}
    assert moves(running("a", QUIET - 1, used_at=0), **idle) == ([], [])
    assert moves(running("a", QUIET - 1, used_at=NOW - 1), **idle) == (["a"], [])


def test_a_lower_limit_parks_the_surplus_and_no_limit_wakes_all_that_fit():
    assert moves(running("a"), running("b", 10), running("c", 10)) == (["a"], [])
    tenants = running("a", gpus=1), parked("b", gpus=1), parked("c", gpus=9, wanted_at=None)
    assert moves(*tenants, slots=None, gpus=2, has_voters=True) == ([], ["b"])


TENANTS = st.builds(
    Tenant,
    name=st.uuids().map(str),
    gpus=st.integers(0, 4),
    holds_slot=st.booleans(),
    since=st.integers(NOW - 500, NOW),
    load_seconds=st.integers(0, 60),
    worth=st.sampled_from([0, 0.125, 1, 12]),
    is_pinned=st.booleans(),
    is_busy=st.booleans(),
    wanted_at=st.none() | st.integers(0, NOW),
    used_at=st.integers(NOW - 500, NOW),
)


@given(
    st.lists(TENANTS, max_size=8), st.integers(1, 4), st.none() | st.integers(1, 8), st.booleans()
)
def test_no_wake_passes_a_limit_and_nothing_pinned_or_busy_is_parked(tenants, slots, gpus, voters):
    park, wake = moves(*tenants, slots=slots, gpus=gpus, has_voters=voters, idle_seconds=400)
    assert all(t.holds_slot and not (t.is_pinned or t.is_busy) for t in tenants if t.name in park)
    assert not any(each.holds_slot for each in tenants if each.name in wake)
    after = [t.gpus for t in tenants if t.name in wake or (t.holds_slot and t.name not in park)]
    assert not wake or (len(after) <= slots and sum(after) <= (gpus or 99))


def simulate(worths, slots, seconds, seed=0):
    """Returns each one's seconds in battles, the pairs that met, and the share spent loading."""
    rng, ready_at = random.Random(seed), {}
    tenants = {n: Tenant(name=n, holds_slot=False, since=-1, worth=w) for n, w in worths.items()}
    battled, met, loading = Counter(), set(), 0
    for now in range(0, seconds, 2):
        for name in [name for name, at in ready_at.items() if at <= now]:
            del ready_at[name]
            tenants[name] = replace(tenants[name], is_busy=False)
        tenants |= {name: replace(tenants[name], since=now) for name in ready_at}
        demand = Demand(now=now, room=Room(slots), tenants=[*tenants.values()], has_voters=True)
        park, wake, _ = choose(demand)
        for name in park:
            tenants[name] = replace(tenants[name], holds_slot=False, since=now)
        for name in wake:
            load = rng.uniform(0.5, 1.5) * LOAD
            ready_at[name] = now + load
            tenants[name] = replace(tenants[name], holds_slot=True, is_busy=True, load_seconds=load)
        loading += 2 * len(ready_at)
        up = [name for name, each in tenants.items() if each.holds_slot and not each.is_busy]
        if len(up) > 1:
            battled.update(dict.fromkeys(up, 2))
            met |= {(a, b) for a in up for b in up}
    return battled, met, loading / (slots * seconds)


@pytest.mark.parametrize(("models", "slots"), [(20, 2), (30, 3), (80, 8)])
def test_ten_times_as_many_models_all_meet_in_one_group_with_little_loading(models, slots):
    battled, met, loading = simulate({f"m{n}": 1 for n in range(models)}, slots, 3600)
    group = {"m0"}
    for _ in range(models):
        group |= {b for a, b in met if a in group}
    assert (len(battled), len(group), loading < 0.2) == (models, models, True)


def test_a_model_in_doubt_gets_more_turns_and_a_settled_one_still_gets_some():
    worths = {f"doubt{n}": 1 for n in range(4)} | {f"settled{n}": 0.125 for n in range(4)}
    battled, _, _ = simulate(worths, 2, 5 * 3600)
    assert min(battled[f"doubt{n}"] for n in range(4)) > 2 * max(
        battled[f"settled{n}"] for n in range(4)
    )
    assert len(battled) == 8
