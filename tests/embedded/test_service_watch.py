"""The watch, on a real registry and real services' routes, with a Prefect that takes notes."""

import pytest

from audition.embedded.service_watch import ServiceWatch
from audition.reconciling.probing import MISSES
from tests.support.gateway import refusal
from tests.web.conftest import blank, database_url, registry, site  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def watch(site):
    return ServiceWatch(site.registry, lambda: site.prefect)


def states(site):
    return [record.service.state for record in site.registry.records.find()]


def test_a_service_is_unhealthy_after_two_misses_and_running_at_its_next_answer(site, watch):
    service, _ = site.services[site.deploy("x")], site.deploy("y")
    service.alive = False
    for _ in range(MISSES):
        assert states(site) == ["running", "running"]
        watch.probe()
    assert states(site) == ["unhealthy", "running"]
    service.alive = True
    watch.probe()
    assert states(site) == ["running", "running"]


def test_one_run_is_started_when_there_is_something_to_do(site, watch):
    site.prefect.blocks["audition-local-services"] = {"max_running": 1}
    site.park(site.deploy("x"))
    site.deploy("y")
    (stopping,) = (each for each in site.registry.services.all() if each.state == "stopping")
    for _ in range(2):
        watch.park()
    ((run_id, (flow, *_)),) = site.prefect.runs.items()
    assert flow == "parking"
    site.registry.services.note_stopped(stopping.id)
    site.prefect.states[run_id] = "COMPLETED"
    watch.park()
    assert len(site.prefect.runs) == 1


def test_a_direct_call_to_an_endpoint_counts_as_use(site, watch):
    site.prefect.blocks["audition-local-services"] = {"idle_minutes": 5}
    endpoint = site.registry.records.get(site.deploy("x")).endpoint
    site.caller().post(f"{endpoint}/chat", json={}).raise_for_status()
    watch.probe()
    watch.park()
    (service,) = site.registry.services.all()
    assert service.chatted_at >= service.ready_at


def test_a_chat_and_status_say_when_pinned_models_hold_every_slot(site, watch):
    pinned, parked = site.deploy("x"), site.deploy("y")
    site.prefect.blocks["audition-local-services"] = {"max_running": 1}
    site.park(parked)
    site.registry.services.note_stopped(site.registry.sharing.services_of(parked)[0].id)
    admin = site.caller("operator", "admin")

    def codes(*pins):
        site.prefect.blocks["audition-retirement"] = {"pinned": list(pins)}
        watch.park()
        problems = {each["code"] for each in admin.get("/status").json()["problems"]}
        return refusal(admin.post(f"/models/{parked}/chat", json={}))[1], "no_slot" in problems

    assert codes(pinned) == ("waking", False)
    assert codes(pinned) == ("no_slot", True)
    assert codes() == ("waking", False)
