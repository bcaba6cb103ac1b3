"""Who shares a service, and what a real registry and store hold as submissions come and go."""

import pytest

from audition.base.errors import SupersededError
from audition.base.hashing import secret_digest
from audition.records import Placement, Status
from audition.registry.slots import Moves, Room
from audition.runtime.needs import service_for
from audition.serving.spec import Variants
from audition.submission import Submission
from tests.registry.conftest import database_url, register, registry  # noqa: F401
from tests.support.services import join, lifecycle_in

# ruff: noqa: F811

CARD = {"gpu_class": "a", "gpu_count": 1, "bytes_per_gpu": 1, "engine_share": 0.9}


@pytest.fixture
def needed(registry):
    def needed(developer="ann", public=True, purpose="chat", card=None, process=1, **changes):
        params = {"best_of": 1, "stopping_words": [], **changes.pop("params", {})}
        submission = Submission(model_repo="o/m", generation_params=params)
        ticket = registry.submissions.register(submission, actor=developer)
        registry.artifacts.reference(ticket, {}, is_public=public)
        options = changes.pop("options", {})
        found = {"artifact_uri": "file:///k/b", "placement": Placement(**CARD | (card or {}))}
        record = registry.records.get(ticket.submission_id).model_copy(update=found | changes)
        rest = {"process": process, "store": {"root": "file:///"}, "gpus": 1, "namespace": ""}
        return service_for(registry, record, purpose, options=options, **rest).key

    return needed


@pytest.mark.parametrize(
    ("change", "shares"),
    [
        ({"params": {"temperature": 0.3, "best_of": 16, "max_output_tokens": 500}}, True),
        ({"card": {"bytes_per_gpu": 9, "cached_candidates": 9, "engine_share": 0.904}}, True),
        ({"developer": "bob"}, True),
        ({"params": {"max_input_tokens": 2000}}, False),
        ({"artifact_uri": "file:///k/rebuilt"}, False),
        ({"reward_artifact_uri": "file:///r/b"}, False),
        ({"card": {"gpu_count": 2}}, False),
        ({"options": {"exact": True}}, False),
        ({"process": 2}, False),
        ({"public": False}, False),
        ({"purpose": "profiler"}, False),
    ],
)
def test_only_what_takes_another_load_needs_another_service(needed, change, shares):
    assert (needed(**change) == needed()) == shares


def test_private_weights_are_shared_within_one_developer_and_a_profile_with_nobody(needed):
    assert needed("ann", public=False) == needed("ann", public=False) != needed("bob", public=False)
    assert needed(purpose="profiler") != needed(purpose="profiler")


@pytest.fixture
def services(registry, tmp_path):
    return lifecycle_in(registry, tmp_path / "store")


@pytest.fixture
def deploy(registry, services):
    def deploy(ticket, name="m"):
        join(registry, ticket, name)
        services.finish_leaving(ticket.submission_id)
        registry.slots.ask(ticket, "chat", Room())
        endpoint = services.start_for(ticket, "chat")
        registry.submissions.succeed(ticket, endpoint, actor="flow")
        return endpoint

    return deploy


def listed(tmp_path):
    files = tmp_path.glob("store/variants/*/variants.json")
    return {
        v.submission_id: v
        for f in files
        for v in Variants.model_validate_json(f.read_bytes()).variants
    }


def epochs(services):
    return {each.name: each.epoch for each in services.runtime.alive}


def test_the_last_reference_to_go_removes_the_service_and_its_list(
    register, services, deploy, tmp_path
):
    first, second = register(), register()
    endpoints = [deploy(first), deploy(second)]
    digests = [secret_digest(each.removeprefix("http://m/")) for each in endpoints]
    assert [each.secret_digest for each in listed(tmp_path).values()] == digests
    assert (services.release(first), epochs(services)) == (0, {"m": 1})
    assert list(listed(tmp_path)) == [second.submission_id]
    assert (services.release(second), services.release(second), epochs(services)) == (1, 0, {})
    assert (list((tmp_path / "store").iterdir()), services.registry.services.all()) == ([], [])


def test_a_redeploy_restarts_a_service_only_if_it_is_its_own_or_dead(
    registry, register, services, deploy
):
    def redeploy(ticket):
        return deploy(registry.submissions.reopen(ticket.submission_id, actor="me"))

    endpoint = deploy(first := register())
    assert (redeploy(first), epochs(services)) == (endpoint, {"m": 2})
    deploy(register())
    assert (redeploy(first), epochs(services)) == (endpoint, {"m": 2})
    services.runtime.kill(*services.runtime.alive)
    assert (redeploy(first), epochs(services)) == (endpoint, {"m": 3})
    assert services.release(first) == 0  # Its first epoch's run, which has long lost.
    assert len(registry.services.get("m").submission_ids) == 2


def test_a_service_that_is_created_just_after_its_removal_is_removed_again(
    registry, register, services, tmp_path
):
    join(registry, ticket := register(), "m")
    registry.slots.ask(ticket, "chat", Room())
    create = services.runtime.create

    def create_after_a_teardown(spec):
        registry.submissions.move(ticket.submission_id, Status.TEARING_DOWN, actor="me", reason="")
        services.release(ticket)
        return create(spec)

    services.runtime.create = create_after_a_teardown
    with pytest.raises(SupersededError):
        services.start_for(ticket, "chat")
    assert (epochs(services), listed(tmp_path)) == ({}, {})


def test_a_list_that_lands_after_a_later_one_is_written_again(
    registry, register, services, deploy, tmp_path, monkeypatch
):
    from audition.storage.place import StorePlace

    deploy(register())
    write, others = StorePlace.write, [register()]

    def write_late(place, name, text):
        if others:
            deploy(others.pop())
        write(place, name, text)

    monkeypatch.setattr(StorePlace, "write", write_late)
    services.publish(registry.services.get("m"))
    assert len(listed(tmp_path)) == 2


def test_endpoints_follow_a_service_that_wakes_at_another_address(
    registry, register, services, deploy
):
    secrets = [deploy(register()).removeprefix("http://m/") for _ in range(2)]
    registry.slots.rearrange(lambda _: Moves({"m": ""}, {}))
    assert (services.settle("m"), epochs(services)) == (True, {})
    registry.slots.rearrange(lambda _: Moves({}, {"m": ""}))
    services.runtime.create = lambda spec: "http://elsewhere"
    services.start(registry.services.get("m"))
    endpoints = [record.endpoint for record in registry.records.find()]
    assert endpoints == [f"http://elsewhere/{secret}" for secret in secrets]


def test_stress_checks_of_one_service_take_turns(registry, register):
    first, second, third, apart = tickets = [register() for _ in range(4)]
    for ticket in tickets:
        join(registry, ticket, "other" if ticket is apart else "m")
    take = registry.sharing.take_check_turn
    assert [take(each, 60) for each in (first, first, second, apart)] == [True, True, False, True]
    registry.submissions.succeed(first, "http://m/secret", actor="flow")
    assert (take(second, -1), take(third, 60)) == (True, True)  # The second's run has died.
