"""Which of a pod's Events is the reason that it has not started."""

from types import SimpleNamespace

import pytest

from audition.runtime.pods import PodDoctor

POD = {"metadata": {"uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}}


def event(reason, first, last=None, *, in_series=False):
    first, last = (f"2026-01-01T00:{minute:02}:00Z" for minute in (first, last or first))
    repeated = {"lastTimestamp": last}
    if in_series:  # As components write them that use events.k8s.io.
        repeated = {"lastTimestamp": None, "series": {"lastObservedTime": last}}
    metadata = {"creationTimestamp": first}
    return {"reason": reason, "message": f"It is {reason}", "metadata": metadata, **repeated}


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([event("Scheduled", 2), event("FailedMount", 1)], "FailedMount"),
        ([event("FailedMount", 1), event("Pulling", 2)], None),
        ([event("FailedMount", 1), event("Pulling", 1)], None),
        ([event("FailedAttachVolume", 1, 3), event("SuccessfulAttachVolume", 4)], None),
        ([event("FailedCreate", 1, 5), event("SuccessfulCreate", 2)], "FailedCreate"),
        ([event("FailedMount", 1, 9), event("FailedAttachVolume", 2)], "FailedMount"),
        ([event("FailedMount", 1, 9, in_series=True), event("Pulled", 2)], "FailedMount"),
    ],
)
def test_a_warning_counts_only_until_the_pod_gets_on(events, cause):
    doctor = PodDoctor(SimpleNamespace(find=lambda *_, **__: events), 600, "The pod", "`flows`")
    fault = doctor.warned(POD)
    assert f"It is {cause}." in fault.failure.message if cause else fault is None
