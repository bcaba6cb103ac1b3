import pytest

from tests.arena.conftest import blank, registry  # noqa: F401
from tests.support.gateway import Site


@pytest.fixture
def database_url(request, tmp_path):
    """SQLite, unless the test asks for both."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/registry.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def site(registry, tmp_path):  # noqa: F811
    with Site(registry, tmp_path / "a home") as site:
        yield site
