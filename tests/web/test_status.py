"""`status` through the gateway of a cluster, which cannot see the store or the workers itself."""

import pytest

from audition import Client
from audition.base.errors import TransientError
from audition.reconciling.endings import settle
from audition.registry.tables import now
from audition.submission import Submission


@pytest.fixture
def status(site, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    site.registry.facts.set("namespace", "audition")
    return Client(site.url, site.key("operator", "admin")).status


def said(found):
    return {each.code: each.message for each in found.problems}


def test_it_counts_each_status_and_names_a_service_that_does_not_answer(site, status):
    _, down = site.deploy("x"), site.deploy("y")
    found = status()
    assert (found.ok, found.gateway_url) == (True, site.url)
    assert (found.submissions["deployed"], found.submissions["failed"]) == (2, 0)
    site.services[down].app.models = None
    (problem,) = status().problems
    assert problem.message.startswith(f"{down} is deployed, and")


def test_a_model_that_has_failed_is_a_problem_only_if_it_was_serving(site, status):
    died, name = TransientError("service_died", "It died.", "Redeploy.").failure, site.deploy("x")
    typo = site.registry.submissions.register(Submission(model_repo="o/typo"), actor="dev-1")
    settle(site.registry, typo, died)
    assert status().ok
    settle(site.registry, site.registry.upkeep.ledger(now()).entries[name], died)
    assert said(status()) == {"service_died": f"{name} was deployed, and has failed. It died."}


def test_it_names_a_pool_with_no_worker_a_failed_reconcile_and_an_outage(site, status):
    failed = {"type": "FAILED", "message": "[storage_unavailable] No answer."}
    site.prefect.answers |= {
        "/deployments/name/convert/convert": {"work_pool_name": "gpus", "status": "NOT_READY"},
        "/flow_runs/filter": [{"state": failed}],
    }
    assert said(status()) == {
        "setup_failed": "The pool gpus has no worker, so its runs cannot start.",
        "run_failed": "The last `reconcile` failed. [storage_unavailable] No answer.",
    }
    site.prefect.is_down = True
    assert list(said(status())) == ["prefect_unavailable"]
