import pytest

from audition.registry import Database, Registry
from audition.submission import Submission


@pytest.fixture
def registry(tmp_path):
    registry = Registry(Database(f"sqlite:///{tmp_path}/registry.db"))
    registry.database.migrate()
    return registry


@pytest.fixture
def deployed(registry):
    def deployed(endpoint, repo="a/m"):
        ticket = registry.submissions.register(Submission(model_repo=repo), actor="me")
        registry.submissions.succeed(ticket, endpoint, actor="me")
        return ticket.submission_id

    return deployed
