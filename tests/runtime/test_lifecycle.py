"""The waits for a service and for a training job, with their faults written out."""

from types import SimpleNamespace

import pytest

from audition.base.errors import PermanentError, PlatformError, SupersededError, TransientError
from audition.base.naming import ServiceId
from audition.runtime import ServiceFault, lifecycle
from audition.runtime.training_job import follow_job
from audition.runtime.watch import Watch

NO_NODE = PlatformError("pod_unschedulable", "No node.", "Add one.").failure
DIED = TransientError("service_died", "It died.", "Redeploy.").failure
CANCELLED = PermanentError("cancelled", "It was cancelled.", "Resume.").failure
LOST_PEER = TransientError("training_failed", "A peer is lost.", "Resume.").failure


def await_ready(fault, check_wanted=lambda: None):
    runtime = SimpleNamespace(trouble=lambda service: fault)
    options = {"seconds": 0, "warn": print, "check_wanted": check_wanted}
    lifecycle.await_ready(runtime, ServiceId("m_v1", 1), lambda: False, **options)


def test_a_service_that_is_not_ready_fails_with_the_most_telling_cause(monkeypatch):
    def not_wanted():
        raise SupersededError.of("m_v1")

    monkeypatch.setattr(lifecycle, "wait_until", lambda condition, **_: condition())
    with pytest.raises(PermanentError, match="deadline_exceeded"):
        await_ready(None)
    with pytest.raises(PlatformError, match="pod_unschedulable"):
        await_ready(ServiceFault(NO_NODE, final=False))
    with pytest.raises(TransientError, match="service_died"):
        await_ready(ServiceFault(DIED))
    with pytest.raises(SupersededError):
        await_ready(ServiceFault(DIED), not_wanted)


def test_each_reason_to_wait_is_told_once():
    told = []
    watch = Watch(told.append)
    for message in ("Priority, 9 ahead.", "Priority, 8 ahead.", "Resources.", "Priority, 1 ahead."):
        fault = ServiceFault(PlatformError("pending", message, "").failure, final=False)
        assert watch.look(lambda fault=fault: fault) is None
    assert told == ["Still waiting. Priority, 9 ahead.", "Still waiting. Resources."]


@pytest.mark.parametrize(
    ("seen", "reported", "expected"),
    [
        (DIED, None, DIED),
        (DIED, LOST_PEER, LOST_PEER),
        (NO_NODE, LOST_PEER, NO_NODE),
        (CANCELLED, LOST_PEER, CANCELLED),
    ],
)
def test_a_jobs_own_report_explains_its_end_unless_the_platform_ended_it(seen, reported, expected):
    launcher = SimpleNamespace(trouble=lambda name: ServiceFault(seen))
    reports = SimpleNamespace(result=lambda: None, failure=lambda: reported)
    assert follow_job(launcher, "a-run", reports, Watch(print), lambda: 1) == expected
