import pytest

from tests.support.slurm import throwaway_slurm


@pytest.fixture(scope="session")
def site():
    with throwaway_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(site, monkeypatch):
    """Slurm, with its commands on the PATH. Whatever the test leaves in its queue is cancelled."""
    monkeypatch.setenv("PATH", site.path)
    yield site
    monkeypatch.delenv("AS_USER", raising=False)
    site.empty()
