"""The head start's task, on a real registry, with a cluster's settings and a runtime that notes."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from audition.base.errors import PlatformError
from audition.blocks import FolderStorage, stores
from audition.registry import Database, Registry
from audition.runtime.settings import ClusterSettings
from audition.submission.policy import Policy
from audition.tasks import head_start, stage
from tests.support.cluster import cluster_settings
from tests.support.models import checked, save, tiny


class Deploy:
    """One that has passed preflight."""

    def __init__(self, registry, found):
        self.registry, self.recipe = registry, found.recipes["model"]
        self.ticket = registry.submissions.register(found.submission, actor="me")
        findings = {"footprint": found.footprint.model_dump()}
        registry.artifacts.reference(self.ticket, found.recipes, **findings)
        self.plans, self.refusal, self.stop = [], None, threading.Event()

    @contextmanager
    def head_start(self, plan):
        if self.refusal:
            raise self.refusal
        self.plans.append(plan)
        self.stop.set()
        yield

    def claim(self):
        return self.registry.artifacts.claim(self.ticket, "model").build

    def ready_a_node(self):
        head_start.ready_a_node.fn(self.ticket, ["model"], self.stop)
        return self.plans


@pytest.fixture
def deploy(home, tmp_path, monkeypatch):
    registry = Registry(Database(f"sqlite:///{tmp_path}/registry.db"))
    registry.database.migrate()
    deploy = Deploy(registry, checked(save(tiny(), tmp_path / "repo")))
    place = ClusterSettings(**cluster_settings("a:1")).place
    services = SimpleNamespace(place=place, runtime=lambda: deploy)
    for module in (head_start, stage):
        monkeypatch.setattr(module, "registry", lambda: registry)
    for module in (head_start, stores):
        monkeypatch.setattr(module, "current_storage", FolderStorage)
    monkeypatch.setattr(head_start, "current_services", lambda: services)
    monkeypatch.setattr(head_start, "DeployPolicy", SimpleNamespace(current=Policy))
    yield deploy
    registry.database.close()


def test_it_is_for_the_build_under_way_and_not_one_that_was_given_up(deploy):
    deploy.claim()
    deploy.registry.artifacts.drop_leases(deploy.ticket)
    deploy.stop.set()
    assert deploy.ready_a_node() == []
    build = deploy.claim()
    (plan,) = deploy.ready_a_node()
    assert plan.model.uri.endswith(build.prefix)
    assert (plan.model.shards, plan.placement.gpu_class) == (["model.safetensors"], "small")


def test_there_is_none_when_nothing_is_converted(deploy):
    deploy.registry.artifacts.finish(deploy.claim(), uri="s3://a/b/c", size=1, quality=None)
    assert deploy.ready_a_node() == []


@pytest.mark.parametrize("error", [PlatformError("cluster_refused", "No Jobs.", "."), KeyError()])
def test_its_failure_is_only_a_warning(deploy, error, caplog):
    deploy.claim()
    deploy.refusal = error
    assert deploy.ready_a_node() == []
    assert "The deploy goes on without its head start." in caplog.text
