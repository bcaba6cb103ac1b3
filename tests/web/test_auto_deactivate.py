"""A dry run of `auto-deactivate` through the gateway."""

import socket

import pytest

from audition import Client
from audition.arena.policy import RETIREMENT_BLOCK
from audition.base.errors import TransientError
from audition.checkpoint.reading.settings import HUB_BLOCK
from audition.operations import hub_deadline
from audition.records import Status
from audition.submission import Submission
from tests.registry.test_artifacts import RECIPE, finish
from tests.support.gateway import code_of

DEPLOYMENT = "/deployments/name/auto-deactivate/auto-deactivate"


@pytest.fixture
def admin(site):
    return Client(site.url, site.key("operator", "admin"))


def overdue(site, repo):
    """A failed submission with stored weights, past its grace period."""
    site.prefect.blocks[RETIREMENT_BLOCK] = {"grace_hours": 0}
    submissions, artifacts = site.registry.submissions, site.registry.artifacts
    ticket = submissions.register(Submission(model_repo=repo), actor="me")
    artifacts.reference(ticket, {"model": RECIPE}, commits={})
    if not artifacts.stored_bytes():  # They all share one artifact.
        finish(artifacts, artifacts.claim(ticket, "model").build)
    submissions.fail(ticket, TransientError("a", "b", "c").failure, actor="me")
    return ticket.submission_id


def test_it_says_what_would_go_and_when_and_changes_nothing(site, admin, monkeypatch):
    monkeypatch.setattr("audition.checkpoint.reading.snapshot.pin", lambda *_, **__: None)
    doomed, staying = overdue(site, "o/failed"), site.deploy("m")
    deployment = {"id": "d", "paused": False, "schedules": [{"active": True}]}
    site.prefect.answers[DEPLOYMENT] = deployment
    site.prefect.answers["/flow_runs/filter"] = [{"expected_start_time": "2020-01-02T03:04:05Z"}]
    decision = admin.auto_deactivate(dry_run=True)
    assert [(each.action, each.target) for each in decision.actions] == [("teardown", doomed)]
    assert ([each.target for each in decision.staying], decision.notes) == ([staying], [])
    assert decision.schedule == "The run is due now, at 2020-01-02 03:04 UTC."
    assert (admin.show(doomed).status, site.prefect.runs) == (Status.FAILED, {})

    deployment["paused"] = True
    assert "paused" in admin.auto_deactivate(dry_run=True).schedule
    assert code_of(admin.auto_deactivate, True, {"min_battles": 5}) == "local_only"
    site.prefect.is_down = True  # The default policy is no answer.
    assert code_of(admin.auto_deactivate, True) == "prefect_unavailable"


def test_a_silent_hub_is_not_waited_for_and_the_answer_says_so(site, admin, monkeypatch):
    monkeypatch.setattr(hub_deadline, "HUB_SECONDS", 0.2)
    first, second, folder = (overdue(site, repo) for repo in ("o/a", "o/b", "/models/mine"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.prefect.blocks[HUB_BLOCK] = {"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        decision = admin.auto_deactivate(dry_run=True)
        silent.settimeout(10)
        with silent.accept()[0]:  # The deadline is for all questions, so no second one was put.
            silent.setblocking(False)
            with pytest.raises(BlockingIOError):
                silent.accept()
    assert [each.target for each in decision.spared] == [first, second, folder]
    (note,) = decision.notes
    assert f"could not confirm that the Hub still has {first}, {second}. " in note
