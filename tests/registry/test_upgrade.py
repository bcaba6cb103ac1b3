"""A registry as an earlier release left it."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command, config

import audition.registry
from audition.registry import Database, Registry
from audition.registry.database import REVISION
from audition.registry.decisions import Decisions
from audition.submission import Submission

THEN = datetime(2026, 12, 1)  # noqa: DTZ001 (as it is stored)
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
