from tests.flows.conftest import leaves_nothing, publish  # noqa: F401
