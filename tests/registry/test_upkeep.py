import shutil
from datetime import timedelta

import pytest

from audition.base.errors import TransientError
from audition.records import Status
from audition.registry import Database, Registry, announcements, services, sharing, views
from audition.registry.slots import Moves
from audition.registry.tables import now
from tests.arena.test_battles import at_once
from tests.support.services import serve

CRASH = TransientError("run_crashed", "It died.", "Redeploy.").failure


def seen(registry, ticket, window=timedelta(hours=1)):
    return registry.upkeep.ledger(now() - window).entries[ticket.submission_id]


def test_of_racing_repairs_one_resumes_and_the_dead_run_can_write_nothing(registry, register):
    dead = registry.submissions.assign(register().submission_id, "dead")
    entry = seen(registry, dead)
    tickets = at_once(lambda _: registry.upkeep.settle(entry, CRASH, again=True), range(6))
    assert [ticket.epoch for ticket in tickets if ticket] == [2]
    assert not registry.submissions.fail(dead, CRASH, actor="its hook")
    record = registry.records.get(dead.submission_id)
    assert [change.status for change in record.history] == ["pending", "failed", "pending"]
    assert (record.error, record.flow_run_id) == (None, None)


def test_a_repair_lapses_once_a_run_or_a_teardown_has_come(registry, register):
    taken, removed = register(), register()
    entries = [seen(registry, ticket) for ticket in (taken, removed)]
    registry.submissions.assign(taken.submission_id, "late")
    registry.submissions.move(removed.submission_id, Status.TEARING_DOWN, actor="me", reason="")
    for entry in entries:
        assert not registry.upkeep.is_unchanged(entry.id, entry)
        assert not registry.upkeep.is_unchanged(entry.id, None)
        assert registry.upkeep.settle(entry, CRASH, again=False) is None


def test_restarts_count_within_the_window_and_since_a_person_last_deployed(registry, register):
    ticket = register()
    for _ in range(2):
        registry.submissions.succeed(ticket, "http://x", actor="a run")
        ticket = registry.upkeep.settle(seen(registry, ticket), CRASH, again=True)
    assert [seen(registry, ticket, timedelta(hours=h)).restarts for h in (1, 0)] == [2, 0]
    registry.upkeep.settle(seen(registry, ticket), CRASH, again=False)
    assert (
        seen(registry, registry.submissions.reopen(ticket.submission_id, actor="me")).restarts == 0
    )


def test_an_installation_has_one_label(registry):
    assert registry.facts.label(create=False) is None
    assert len(set(at_once(lambda _: registry.facts.label(), range(4)))) == 1


def test_a_copy_of_a_registry_has_another_label(tmp_path):
    original = Registry(Database(f"sqlite:///{tmp_path}/a.db"))
    original.database.migrate()
    label = original.facts.label()
    copy = Registry(Database(f"sqlite:///{shutil.copy(tmp_path / 'a.db', tmp_path / 'b.db')}"))
    assert copy.facts.label() != label
    assert Registry(Database(f"sqlite:///{tmp_path}/./a.db")).facts.label() == label


def test_each_change_is_announced_in_order_and_kept_until_it_has_been(
    registry, register, monkeypatch
):
    monkeypatch.setattr(announcements, "_AT_ONCE", 2)
    sent, ids = [], [register().submission_id for _ in range(3)]
    with pytest.raises(ZeroDivisionError):
        announcements.announce(registry.database, lambda _: 1 / 0)
    for _ in range(2):
        announcements.announce(registry.database, sent.extend)
    assert [change.submission_id for change in sent] == ids


def test_gpu_seconds_run_while_the_service_has_its_gpus(registry, register, monkeypatch):
    first, second, start = register(), register(), now()

    def seconds_at(later):
        for module in (services, sharing, views):
            monkeypatch.setattr(module, "now", lambda: start + timedelta(seconds=later))
        return [record.gpu_seconds for record in registry.records.find()]

    assert seconds_at(0) == [0, 0]
    serve(registry, first, "shared", gpus=2)
    assert seconds_at(100) == [200, 0]
    serve(registry, second, "shared", gpus=2)
    assert seconds_at(150) == [300, 100]
    registry.sharing.leave(first, ["chat"])
    assert seconds_at(200) == [300, 200]
    registry.slots.rearrange(lambda _: Moves({"shared": ""}, {}))
    assert seconds_at(500) == [300, 200]
    registry.slots.rearrange(lambda _: Moves({}, {"shared": ""}))
    assert seconds_at(501) == [300, 202]
