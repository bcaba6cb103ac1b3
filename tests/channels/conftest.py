import pytest

from audition import Client
from audition.operations.context import Actor, Context
from tests.web.conftest import blank, database_url, registry, site  # noqa: F401


@pytest.fixture
def admin(site):  # noqa: F811
    site.limit(requests_per_minute=10**6, voter_requests_per_minute=10**6)
    return Client(site.url, site.key("operator", "admin"))


@pytest.fixture
def app(site):  # noqa: F811
    return site.caller("shop", "app")


@pytest.fixture
def local(site, monkeypatch):  # noqa: F811
    """The operator's client, in this process. It is also the one that the CLI gets."""
    monkeypatch.setattr(Context, "of_operator", lambda _: site.gateway.context(Actor("me")))
    return Client()


@pytest.fixture(params=["local", "admin"])
def client(request):
    return request.getfixturevalue(request.param)
