"""`doctor --gpu`, on the real embedded stack."""

import pytest

from audition.operations import doctor
from audition.selftest.catalog import CHECKS

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_doctor_runs_selftest_and_reports_each_check(stack):
    findings = {each.part: each for each in stack.client.doctor(gpu=True).checks}
    ran = {part: each.ok for part, each in findings.items() if part.startswith("selftest:")}
    assert ran == {f"selftest: {name}": True for name in CHECKS}
    assert "torch" in findings["selftest: device"].message
    assert ("selftest" in findings) == ("on the CPU" in findings["selftest: device"].message)


def test_a_selftest_that_never_starts_is_reported_and_cancelled(stack, monkeypatch):
    api = stack.client._backend.running_api()
    monkeypatch.setattr(doctor, "GPU_START_SECONDS", 2)
    limit = api.deployment("selftest")["global_concurrency_limit"]["id"]
    api.call("PATCH", f"/v2/concurrency_limits/{limit}", {"active_slots": 1})
    try:
        finding = stack.client.doctor(gpu=True).checks[-1]
    finally:
        api.call("PATCH", f"/v2/concurrency_limits/{limit}", {"active_slots": 0})
    assert (finding.part, finding.code) == ("selftest", "selftest_not_started")
    assert "has not started in 2 s" in finding.message
    assert api.run_state(next(iter(api.recent_runs("selftest")))).type == "CANCELLED"
