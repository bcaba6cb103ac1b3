"""Seeded crowds of deploys, teardowns and repairs, some of which die at any step."""

import random
import threading
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import pytest

from audition.base.errors import RefusedError, SupersededError, TransientError
from audition.records import TRANSITIONS, Status
from audition.registry import Ticket
from audition.registry.artifacts import Artifacts
from audition.registry.tables import now
from tests.arena.test_battles import at_once
from tests.registry.test_artifacts import RECIPE, finish

CRASH = TransientError("run_crashed", "It died.", "Redeploy.").failure


class Crowd:
    def __init__(self, registry, register):
        self.registry, self.register, self.ids = registry, register, []
        # Every lease has expired, so that every builder can be overtaken.
        self.artifacts = Artifacts(registry.database, lease=timedelta(0))
        self.files, self.used, self.broken, self.lock = set(), {}, [], threading.Lock()

    def work(self, seed):
        rng = random.Random(seed)
        for _ in range(12):
            story = rng.choice(
                [self.deploy, self.deploy, self.repair, self.teardown, self.teardown]
            )
            with suppress(SupersededError, RefusedError):
                for _ in story(rng):
                    if rng.random() < 0.1:
                        break  # Killed.

    def deploy(self, rng):
        ticket = self.register()
        self.ids.append(ticket.submission_id)
        yield
        self.artifacts.reference(ticket, {"model": RECIPE}, notes=[])
        yield from self.build(ticket)

    def build(self, ticket):
        claim = self.artifacts.claim(ticket, "model")
        yield
        if claim.abandoned:
            self.delete(claim.abandoned)
        if claim.outcome == "yours":
            self.files.add(claim.build)
            yield
            finish(self.artifacts, claim.build)
            yield
        with self.lock:
            self.registry.submissions.succeed(ticket, "http://x", actor="a run")
            self.used[ticket.submission_id] = claim.build

    def repair(self, rng):
        entries = self.registry.upkeep.ledger(now()).entries.values()
        if pending := [each for each in entries if each.status == Status.PENDING]:
            entry = rng.choice(pending)
            yield
            if ticket := self.registry.upkeep.settle(entry, CRASH, again=True):
                with pytest.raises(SupersededError):
                    self.registry.submissions.succeed(Ticket(entry.id, entry.epoch), "", actor="")
                yield from self.build(ticket)

    def teardown(self, rng, name=None):
        if not (name := name or (self.ids and rng.choice(self.ids[-4:]))):
            return
        with self.lock:
            self.registry.submissions.move(name, Status.TEARING_DOWN, actor="me", reason="")
            self.used.pop(name, None)
        yield
        for build in self.artifacts.release(name):
            yield
            self.delete(build)
            yield
            self.artifacts.forget(build)
        self.registry.submissions.move(name, Status.TORNDOWN, actor="me", reason="")

    def delete(self, build):
        with self.lock:
            self.broken += [name for name, used in self.used.items() if used == build]
            self.files.discard(build)


@pytest.mark.parametrize("seed", [1, 2])
def test_no_deployed_model_loses_its_files_and_no_reference_is_left(registry, register, seed):
    crowd = Crowd(registry, register)
    at_once(crowd.work, [f"{seed} {n}" for n in range(6)])
    assert crowd.broken == []
    assert set(crowd.used.values()) <= crowd.files
    assert len(set(crowd.used.values())) <= 1

    records = registry.records.find()
    assert sorted(record.submission_id for record in records) == sorted(set(crowd.ids))
    assert any(change.status == "deployed" for record in records for change in record.history)
    for record in records:
        statuses = [change.status for change in record.history]
        assert all(b in TRANSITIONS[a] for a, b in pairwise(statuses))
        assert record.epoch == statuses.count("pending")
        list(crowd.teardown(None, record.submission_id))
    assert registry.upkeep.ledger(now()).builds == {}
    # What overtaken builders have left is labelled, so that `reconcile` can sweep it.
    assert all(build.build_id.startswith(f"{registry.facts.label()}-") for build in crowd.files)
