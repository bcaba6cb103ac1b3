"""On a clock of the test's own, so that a busy machine changes no figure."""

import threading
from datetime import UTC, datetime
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from audition.base.errors import PermanentError, TransientError
from audition.prompting.chat import ChatRequest
from audition.records import LoadLevel, Profile
from audition.runtime.caller import ServiceCaller
from audition.scoring import profiler, quiet
from audition.scoring.profiler import sweep, throughput_at
from audition.submission import Submission
from tests.support.scripted import ScriptedService


class Queue:
    """`capacity` servers, first come first served. Time moves once every caller is waiting."""

    def __init__(self, seconds, capacity, callers):
        self.seconds, self.free, self.callers = seconds, [0.0] * capacity, callers
        self.now, self.due, self.changed, self.prompts = 0.0, [], threading.Condition(), []

    def chat(self, request):
        with self.changed:
            self.prompts.append(request.memory)
            self.free.sort()
            self.free[0] = due = max(self.free[0], self.now) + self.seconds
            self.due.append(due)
            self.changed.notify_all()
            while self.now < due:
                # Only at the very end does a caller stay away.
                timed_out = len(self.due) < self.callers and not self.changed.wait(0.5)
                if (timed_out or len(self.due) == self.callers) and self.now < min(self.due):
                    self.now = min(self.due)
                    self.changed.notify_all()
                elif len(self.due) == self.callers and self.now < due:
                    self.changed.wait(0.01)
            self.due.remove(due)


class Others:
    def __init__(self, stirring=False):
        self.stirring, self.waits = stirring, 0

    def wait_for_quiet(self):
        self.waits += 1

    def have_stirred(self):
        return self.stirring


def level(concurrency, throughput, p50, failed=0):
    figures = {"throughput": throughput, "mean": p50, "p50": p50, "p90": 1.2 * p50}
    return LoadLevel(concurrency=concurrency, requests=8, failed=failed, **figures)


@pytest.mark.parametrize("callers", [1, 2, 4, 8])
def test_a_known_latency_and_capacity_are_found(callers, monkeypatch):
    service = Queue(seconds=2.0, capacity=2, callers=callers)
    monkeypatch.setattr(profiler, "time", SimpleNamespace(perf_counter=lambda: service.now))
    (found,) = sweep(service.chat, [callers], 16, 3.7, Others())
    latency = 2.0 * max(1, callers / 2)
    assert found.throughput == pytest.approx(min(callers, 2) / 2.0, rel=0.1)
    assert (found.mean, found.p50, found.p90) == pytest.approx((latency,) * 3, rel=0.1)
    assert (found.requests, found.failed, found.disturbed) == (16, 0, False)
    assert len(set(service.prompts)) == len(service.prompts)


@pytest.mark.parametrize(
    ("target", "expected"), [(0.9, None), (1, 1), (1.5, 1.5), (3, 2.5), (4, 3), (4.1, None)]
)
def test_throughput_at_a_target_is_interpolated_and_never_extrapolated(target, expected):
    levels = [level(1, 1, 1), level(4, 2, 2), level(12, 3, 4), level(64, 3, 9, failed=5)]
    assert throughput_at(levels, target) == expected


def test_the_sweep_ends_at_failures_and_keeps_the_levels_before(monkeypatch):
    monkeypatch.setattr(profiler, "_PAUSE_SECONDS", 0)
    left = iter(range(5))

    def chat(request):
        if next(left, None) is None:
            raise TransientError("overloaded", "The queue is full.", "Wait.")

    assert [found.concurrency for found in sweep(chat, [4, 1, 2], 4, 3.7, Others())] == [1]
    with pytest.raises(PermanentError, match=r"profile_failed.*queue is full"):
        list(sweep(chat, [1], 4, 3.7, Others()))


def test_a_level_that_users_keep_disturbing_is_tried_again_and_then_marked():
    others = Others(stirring=True)
    (found,) = sweep(lambda request: None, [1], 2, 3.7, others)
    assert (found.disturbed, others.waits) == (True, 3)


def test_users_of_any_service_and_deploys_count_as_neighbours(registry, deployed, monkeypatch):
    monkeypatch.setattr(quiet, "PATIENCE_SECONDS", 0)
    other = ScriptedService("a-other_v1", lambda request: "Hello")
    with other.serving() as url, ServiceCaller(url, deployed(url, "a/other")) as user:
        turn = registry.follow_ups.begin(deployed(url), "profile", "run")
        here, apart = (quiet.Neighbours(registry, turn, shared=shared) for shared in (True, False))
        for each in (here, apart):
            each.wait_for_quiet()
        user.chat(ChatRequest(), 60, background=True)
        assert not here.have_stirred()
        user.chat(ChatRequest(), 60)
        assert (here.have_stirred(), apart.have_stirred()) == (True, False)
        here.wait_for_quiet()
        assert not here.have_stirred()
        registry.submissions.register(Submission(model_repo="a/next"), actor="me")
        assert here.have_stirred()
        here.close()


@pytest.mark.parametrize("scale", [1e-3, 1, 400])
def test_the_plot_has_every_point_within_its_frame(scale):
    levels = [level(1, scale, 1 / scale), level(4, 2 * scale, 2 / scale)]
    profile = Profile(
        levels=levels, latency_target=3.7, throughput_at_target=None, timestamp=datetime.now(UTC)
    )
    svg = ElementTree.fromstring(profile.plot())
    points = [at for line in ("p50", "p90") for at in svg.findall(f".//*[@id='{line}']//{{*}}use")]
    _, _, width, height = map(float, svg.get("viewBox").split())
    assert len(points) == 4
    assert all(0 < float(p.get("x")) < width and 0 < float(p.get("y")) < height for p in points)
    assert "style" not in profile.plot()  # The gateway's pages would not apply it.
