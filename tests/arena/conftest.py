import shutil

import pytest

from audition.registry import Database, Registry
from audition.submission import Submission
from tests.registry.conftest import database_url  # noqa: F401


@pytest.fixture(scope="session")
def blank(tmp_path_factory):
    path = tmp_path_factory.mktemp("arena") / "blank.db"
    Database(f"sqlite:///{path}").migrate()
    return path


@pytest.fixture
def registry(database_url, blank):  # noqa: F811
    registry = Registry(Database(database_url))
    if registry.database.is_file:
        shutil.copy(blank, registry.database.url.database)
    registry.database.migrate()
    yield registry
    registry.database.close()


@pytest.fixture
def deploy(registry):
    def deploy(name):
        ticket = registry.submissions.register(Submission(model_repo=f"o/{name}"), actor="me")
        registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="me")
        return ticket.submission_id

    return deploy
