"""When a dead service is started again, with a runtime that is written out."""

import itertools
from types import SimpleNamespace

import pytest

from audition.base.naming import ServiceId
from audition.embedded import service_keeper
from audition.embedded.service_keeper import (
    FROZEN_SECONDS,
    MAX_RESTARTS,
    SILENT_SECONDS,
    WINDOW_SECONDS,
    ServiceKeeper,
)
from tests.registry.conftest import database_url, register, registry  # noqa: F401
from tests.support.services import serve


class OneService:
    def __init__(self, service):
        self.service, self.alive, self.restarts, self.now = service, True, [], 0

    def services(self):
        return [SimpleNamespace(id=self.service)]

    def process_of(self, service):
        return (
            SimpleNamespace(environment=lambda: {"KEY": "its own"}, url="", pid=0)
            if self.alive
            else None
        )

    def restart(self, service, env):
        self.restarts.append(env)
        self.alive = True
        return True


@pytest.fixture
def ticket(register):  # noqa: F811
    return register()


@pytest.fixture
def runtime(ticket):
    return OneService(ServiceId("m", 1))


@pytest.fixture
def keeper(runtime, registry):  # noqa: F811
    return ServiceKeeper(runtime, registry, lambda: runtime.now)


@pytest.fixture
def deploy(registry, ticket):  # noqa: F811
    return lambda: serve(registry, ticket, "m")


@pytest.mark.parametrize("apart", [1, WINDOW_SECONDS])
def test_only_one_that_keeps_dying_is_handed_over_and_only_once(keeper, runtime, deploy, apart):
    deploy()
    given_up = keeper.look()
    for _ in range(MAX_RESTARTS + 3):
        runtime.alive, runtime.now = False, runtime.now + apart
        given_up += keeper.look()
    restarts = MAX_RESTARTS if apart == 1 else MAX_RESTARTS + 3
    assert runtime.restarts == [{"KEY": "its own"}] * restarts
    assert given_up == ([runtime.service.name] if apart == 1 else [])


def test_one_that_dies_in_its_deploy_is_left_to_that(keeper, runtime, deploy):
    keeper.look()
    runtime.alive = False
    assert (keeper.look(), runtime.restarts) == ([], [])
    deploy()
    assert (keeper.look(), len(runtime.restarts)) == ([], 1)


def test_one_that_was_stopped_before_is_left_to_up(keeper, runtime, deploy):
    deploy()
    runtime.alive = False
    assert (keeper.look(), runtime.restarts) == ([], [])


@pytest.mark.parametrize(
    ("state", "answers", "computes", "killed_after"),
    [
        ("unhealthy", False, False, FROZEN_SECONDS),
        ("unhealthy", False, True, SILENT_SECONDS),
        ("unhealthy", True, False, None),
        ("running", False, False, None),
    ],
    ids=["frozen", "silent and at work", "loading", "well at its last probe"],
)
def test_a_silent_process_is_killed_sooner_if_it_does_no_work(
    keeper,
    runtime,
    deploy,
    registry,  # noqa: F811
    monkeypatch,
    state,
    answers,
    computes,
    killed_after,
):
    service, killed, used = deploy(), [], itertools.count(step=int(computes))
    if state == "unhealthy":
        registry.services.note_unhealthy(service)
    process = SimpleNamespace(
        cpu_times=lambda: (next(used), 0), kill=lambda: killed.append(runtime.now)
    )
    monkeypatch.setattr(service_keeper, "answers", lambda url: answers)
    monkeypatch.setattr(service_keeper.psutil, "Process", lambda pid: process)
    for runtime.now in range(0, SILENT_SECONDS + 10, 5):
        keeper.look()
    assert min(killed, default=None) == killed_after
