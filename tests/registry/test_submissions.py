from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from audition.base.errors import PermanentError, RefusedError, SupersededError
from audition.records import Status
from audition.registry import tables
from audition.registry.database import REVISION

FAILURE = PermanentError("broken", "It broke.", "Mend it.").failure


def test_the_migrations_build_exactly_the_tables_in_use(registry):
    assert registry.database.revision() == REVISION
    with registry.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_registry_from_a_later_release_is_not_touched(registry):
    with registry.database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(PermanentError, match="registry_too_new"):
        registry.database.migrate()


def test_concurrent_submissions_get_consecutive_versions_for_each_slug(register):
    with ThreadPoolExecutor(10) as pool:
        tickets = list(pool.map(register, ["Owner/Name", "owner/name"] * 5 + ["owner/other"]))
    expected = {f"owner-name_v{n}" for n in range(1, 11)} | {"owner-other_v1"}
    assert {ticket.submission_id for ticket in tickets} == expected


def test_a_run_that_starts_again_gets_the_same_id(register, registry):
    assert register(idempotency_key="run") == register(idempotency_key="run")
    assert len(registry.records.find()) == 1


def test_each_change_records_who_and_why_once(register, registry):
    ticket, submissions = register(), registry.submissions
    for _ in range(2):
        submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    for status in (Status.INACTIVE, Status.TEARING_DOWN, Status.TORNDOWN):
        for _ in range(2):
            submissions.move(ticket.submission_id, status, actor="op", reason=f"to {status}")
    submissions.move(ticket.submission_id, Status.TEARING_DOWN, actor="op", reason="again")
    record = registry.records.get(ticket.submission_id)
    assert [(change.status, change.actor, change.reason) for change in record.history] == [
        ("pending", "me", "submitted"),
        ("deployed", "flow", "passed the stress check"),
        ("inactive", "op", "to inactive"),
        ("tearing_down", "op", "to tearing_down"),
        ("torndown", "op", "to torndown"),
    ]
    assert record.endpoint is None
    assert record.timestamp.utcoffset().total_seconds() == 0


def test_transitions_outside_the_lifecycle_are_refused(register, registry):
    submission_id, submissions = register().submission_id, registry.submissions
    with pytest.raises(RefusedError, match="pending and cannot be deactivated"):
        submissions.move(submission_id, Status.INACTIVE, actor="op", reason="")
    with pytest.raises(RefusedError, match="pending and cannot be redeployed"):
        submissions.reopen(submission_id, actor="op")
    for status in (Status.TEARING_DOWN, Status.TORNDOWN):
        submissions.move(submission_id, status, actor="op", reason="")
    with pytest.raises(RefusedError, match=r"torndown and cannot be redeployed.*resubmit"):
        submissions.reopen(submission_id, actor="op")


def test_a_run_from_an_earlier_epoch_can_write_nothing(register, registry):
    stale, submissions = register(), registry.submissions
    assert submissions.fail(stale, FAILURE, actor="flow")
    current = submissions.reopen(stale.submission_id, actor="op")
    assert not submissions.fail(stale, FAILURE, actor="flow")
    with pytest.raises(SupersededError):
        submissions.succeed(stale, "http://127.0.0.1:1", actor="flow")
    with pytest.raises(SupersededError):
        registry.artifacts.reference(stale, {}, notes=["late"])
    record = registry.records.get(stale.submission_id)
    assert (record.status, record.epoch, record.error, record.notes) == ("pending", 2, None, [])
    assert current.epoch == 2


def test_only_one_run_gets_a_pending_submission(register, registry):
    ticket = register()
    claims = [registry.submissions.assign(ticket.submission_id, run) for run in ("a", "b", "a")]
    assert claims == [ticket, None, ticket]


def test_filters(register, registry):
    failed, pending = register(), register()
    registry.submissions.fail(failed, FAILURE, actor="flow")

    def found(**filters):
        return [record.submission_id for record in registry.records.find(**filters)]

    assert found(developer="me") == [failed.submission_id, pending.submission_id]
    assert found(status=Status.PENDING) == [pending.submission_id]
    assert found(error="broken") == [failed.submission_id]
    assert found(error="other") == found(developer="' OR 1=1 --") == []


def test_a_log_holds_only_its_own_submissions_lines_redacted(register, registry):
    mine, other = register().submission_id, register().submission_id
    registry.journal.log(mine, "INFO", "download", "GET https://cdn.example/w?Signature=abc")
    registry.journal.log(other, "INFO", "download", "Not mine")
    messages = [entry.message for entry in registry.journal.entries(mine)]
    assert messages[1:] == ["GET https://cdn.example/w?[redacted]"]


def test_an_unknown_id_suggests_the_nearest(register, registry):
    register()
    with pytest.raises(RefusedError, match="Did you mean owner-name_v1"):
        registry.records.get("owner-name-v1")


def test_a_records_html_shows_users_text_as_text(register, registry):
    record = registry.records.get(register("/models/<img src=x>").submission_id)
    for page in (record._repr_html_(), registry.records.find()._repr_html_()):
        assert "&lt;img src=x&gt;" in page
        assert "<img" not in page


def test_both_lists_find_a_failure_by_its_code(registry, register):
    tickets = [register() for _ in range(3)]
    for ticket, code in zip(tickets, ("disk_full", "cancelled"), strict=False):
        registry.submissions.fail(ticket, PermanentError(code, "No.", "Retry.").failure, actor="me")
    for find in (registry.records.find, registry.records.listed):
        assert [each.submission_id for each in find(error="cancelled")] == ["owner-name_v2"]
        assert find(error="cancelled", developer="another") == []
