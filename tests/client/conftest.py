from tests.web.conftest import blank, database_url, registry, site  # noqa: F401
