"""What is recorded for a run that could not record its own end."""

import pytest

from audition.reconciling.endings import settle_run


def deploying(registry, register, run_id="run"):
    ticket = registry.submissions.assign(register().submission_id, run_id)
    registry.journal.begin_stage(ticket, "preflight", 1)
    return ticket


@pytest.mark.parametrize(
    ("state", "code", "kind"),
    [
        ("CRASHED", "run_crashed", "transient"),
        ("FAILED", "run_crashed", "transient"),
        ("CANCELLING", "cancelled", "permanent"),
        ("CANCELLED", "cancelled", "permanent"),
    ],
)
def test_a_deploy_fails_once_with_its_stages_closed(registry, register, state, code, kind):
    ticket = deploying(registry, register)
    for actor in ("first", "second"):
        settle_run(registry, "run", state, "Exit code -9.", actor=actor)
    record = registry.records.get(ticket.submission_id)
    assert (record.status, record.error.code, record.error.kind) == ("failed", code, kind)
    assert ("Exit code -9." in record.error.message) == (code == "run_crashed")
    assert [change.actor for change in record.history] == ["me", "first"]
    assert [stage.state for stage in record.stages] == ["failed"]


def test_an_old_run_cannot_fail_a_later_deploy(registry, register):
    name = deploying(registry, register).submission_id
    settle_run(registry, "run", "CRASHED", "", actor="a client")
    registry.submissions.reopen(name, actor="me", run_id="later")
    settle_run(registry, "run", "CRASHED", "", actor="a slow client")
    assert registry.records.get(name).status == "pending"


def test_a_follow_up_is_ended_and_its_model_stays_deployed(registry, register):
    ticket = deploying(registry, register)
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    registry.follow_ups.queue(ticket.submission_id, "profile", "follow-up")
    for run_id in ("run", "follow-up"):
        settle_run(registry, run_id, "CRASHED", "", actor="a client")
    record = registry.records.get(ticket.submission_id)
    profile = record.follow_ups["profile"]
    assert (record.status, profile.state) == ("deployed", "failed")
    assert "`audition profile` again" in profile.error.fix
