"""A registry as an earlier release left it."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config

import audition.registry
from audition.registry import Database, Registry, tables
from audition.registry.announcements import announce
from audition.registry.database import REVISION
from audition.registry.decisions import Decisions
from audition.scoring.shares import tally
from audition.submission import Submission
from tests.registry.test_results import PLACEMENT, PROFILE, STRESS

THEN = datetime(2026, 12, 1)  # noqa: DTZ001 (as it is stored)
HOUR = timedelta(hours=1)
OWN = {"submission_id": "a-b_v1"}
AT_0001 = {
    "submissions": {
        "id": "a-b_v1",
        "slug": "a-b",
        "version": 1,
        "created_at": THEN,
        "developer_uid": "me",
        "status": "deployed",
        "epoch": 1,
        "submitted": Submission(model_repo="a/b").model_dump(mode="json"),
        "endpoint": "http://127.0.0.1:1",
    },
    "artifacts": {"key": "k", "state": "ready", "build_id": "b", "uri": "file:///k/b"},
    "artifact_references": {**OWN, "role": "model", "key": "k", "recipe": {}},
    "status_changes": {
        **OWN,
        "status": "deployed",
        "timestamp": THEN,
        "actor": "me",
        "reason": "r",
    },
    "log_entries": {**OWN, "timestamp": THEN, "level": "INFO", "message": "Zoë was here."},
}


def write_at(database, revision, rows):
    settings = config.Config()
    scripts = Path(audition.registry.__file__).with_name("migrations")
    settings.set_main_option("script_location", str(scripts))
    with database.writing() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, revision)
        for name, row in rows:
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            connection.execute(table.insert().values(row))


def test_revision_0001_opens_whole(database_url):
    with closing(Database(database_url)) as database:
        write_at(database, "0001", AT_0001.items())
        registry = Registry(database)
        assert registry.facts.get("namespace") is None
        database.migrate()

        (record,) = registry.records.find()
        assert (database.revision(), record.status, record.artifact_uri) == (
            REVISION,
            "deployed",
            "file:///k/b",
        )
        assert (record.history[0].reason, record.scores, record.profile) == ("r", {}, None)
        assert registry.journal.entries("a-b_v1")[0].message == "Zoë was here."
        registry.follow_ups.check(registry.follow_ups.begin("a-b_v1", "evaluate", "run"))


def test_revision_0004_learns_who_deactivated_what_is_private_and_where_weights_lie(database_url):
    stoppers = {"owner_v1": "dev", "operator_v1": "root", "schedule_v1": "auto-deactivate run 1"}
    rows = [("artifacts", {"key": "k", "state": "ready", "build_id": "b", "uri": "s3://s/p/k/b"})]
    for name, actor in stoppers.items():
        token = "mine" if actor == "dev" else None
        submitted = Submission(model_repo="a/b", hub_token_block=token).model_dump(mode="json")
        fields = {"id": name, "slug": name, "status": "inactive", "submitted": submitted}
        fields |= {"developer_uid": "dev", "remote": True}
        own = {"submission_id": name}
        rows += [
            ("submissions", AT_0001["submissions"] | fields),
            ("status_changes", AT_0001["status_changes"] | own | {"actor": actor}),
            ("artifact_references", AT_0001["artifact_references"] | own),
        ]
    decided = {"timestamp": THEN, "flow_run_id": "1", "action": "deactivate", "reason": ""}
    rows.append(("decisions", {**own, **decided, "evidence": {"epoch": 1}}))
    with closing(Database(database_url)) as database:
        write_at(database, "0004", rows)
        database.migrate()
        registry = Registry(database)
        stopped = {each.submission_id: each.stopped_by for each in Decisions(database).contenders()}
        assert stopped == {name: name.removesuffix("_v1") for name in stoppers}
        assert list(registry.records.aliases(unless_of=None)) == ["owner_v1"]
        assert registry.artifacts.builds("owner_v1")[0].store == {"root": "s3://s/p"}


def test_revision_0007_keeps_every_stage_result(database_url):
    score = tally([], "judge")
    measured = {"stress": STRESS.to_dict(), "placement": PLACEMENT.to_dict()}
    rows = [
        *(AT_0001 | {"submissions": AT_0001["submissions"] | measured}).items(),
        ("submissions", AT_0001["submissions"] | {"id": "a-b_v2", "version": 2}),
        ("measurements", OWN | {"flow": "profile", "name": "profile", "value": PROFILE.to_dict()}),
        ("measurements", OWN | {"flow": "evaluate", "name": "profile", "value": score.to_dict()}),
    ]
    with closing(Database(database_url)) as database:
        write_at(database, "0007", rows)
        database.migrate()
        record, bare = map(Registry(database).records.get, ("a-b_v1", "a-b_v2"))
        assert (record.stress, record.placement, record.profile) == (STRESS, PLACEMENT, PROFILE)
        assert record.scores == {"profile": score}
        assert (bare.stress, bare.placement, bare.profile, bare.scores) == (None, None, None, {})
        with pytest.raises(sa.exc.IntegrityError):
            database.write(tables.submissions.delete())


@pytest.mark.parametrize(("grace_from", "since"), [(None, 1), ("2026-11-01", 1), ("2026-12-09", 9)])
def test_a_status_dates_from_its_change_or_a_later_start_of_grace(database_url, grace_from, since):
    rows = [("submissions", AT_0001["submissions"])]
    rows += [
        ("status_changes", AT_0001["status_changes"] | {"timestamp": moment})
        for moment in (THEN - timedelta(days=90), THEN)
    ]
    if grace_from:
        rows.append(("facts", {"name": "grace_from", "value": f"{grace_from}T00:00:00+00:00"}))
    with closing(Database(database_url)) as database:
        write_at(database, "0007", rows)
        database.migrate()
        assert Decisions(database).contenders()[0].since == datetime(2026, 12, since, tzinfo=UTC)


@pytest.mark.parametrize(("mark", "expected"), [(None, [3]), ("1", [2, 3]), ("3", [])])
def test_an_upgrade_announces_what_is_recent_or_was_left_unsent(database_url, mark, expected):
    rows, now = [("submissions", AT_0001["submissions"])], tables.now().replace(tzinfo=None)
    rows += [
        ("status_changes", AT_0001["status_changes"] | {"timestamp": now - timedelta(minutes=age)})
        for age in (600, 20, 1)
    ]
    if mark:
        rows.append(("facts", {"name": "announced", "value": mark}))
    with closing(Database(database_url)) as database:
        write_at(database, "0007", rows)
        database.migrate()
        sent = []
        announce(database, sent.extend)
        assert [change.id for change in sent] == expected


def test_revision_0009_keeps_gpu_time_and_turns_and_shares_with_no_other_developer(database_url):
    claim = OWN | {"epoch": 1, "last_asked_at": THEN, "granted_at": THEN}
    rows = [
        ("submissions", AT_0001["submissions"]),
        ("gpu_claims", claim | {"purpose": "chat", "gpus": 2, "released_at": THEN + HOUR}),
        ("gpu_claims", claim | {"purpose": "profiler", "gpus": 1, "released_at": THEN + HOUR}),
        ("gpu_claims", claim | {"purpose": "chat", "gpus": 8, "granted_at": None}),
    ]
    with closing(Database(database_url)) as database:
        write_at(database, "0009", rows)
        database.migrate()
        registry = Registry(database)
        record = registry.records.get("a-b_v1")
        assert (record.gpu_seconds, record.service) == (3 * 3600, None)
        assert registry.slots.occupancy().last_turn_at == THEN.replace(tzinfo=UTC)
        assert registry.submissions.sharing_scope("a-b_v1") == "me"
