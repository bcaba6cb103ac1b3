import huggingface_hub.constants
import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--write-table", action="store_true", help="Update docs/reference/architectures.md."
    )


def pytest_configure(config):
    if config.getoption("--write-table", False) and config.getoption("numprocesses", None):
        raise pytest.UsageError("Leave -n out: each process would write its own part of the table.")


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """Some default configs name a backbone on the Hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
