import pytest

from audition.registry import Database, Registry
from audition.submission import Submission


@pytest.fixture
def registry(tmp_path):
    registry = Registry(Database(f"sqlite:///{tmp_path}/registry.db"))
    registry.database.migrate()
    return registry


@pytest.fixture
def register(registry):
    def register(repo="owner/name", **options):
        return registry.submissions.register(Submission(model_repo=repo), actor="me", **options)

    return register
