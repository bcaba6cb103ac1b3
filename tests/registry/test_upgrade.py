"""A registry as an earlier release left it."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command, config

import audition.registry
from audition.registry import Database, Registry
from audition.registry.database import REVISION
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


def test_revision_0001_opens_whole(database_url):
    settings = config.Config()
    scripts = Path(audition.registry.__file__).with_name("migrations")
    settings.set_main_option("script_location", str(scripts))
    with closing(Database(database_url)) as database:
        with database.writing() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "0001")
            for name, row in AT_0001.items():
                table = sa.Table(name, sa.MetaData(), autoload_with=connection)
                connection.execute(table.insert().values(row))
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
