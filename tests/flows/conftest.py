import pytest

from tests.support.models import save, tiny
from tests.support.stack import service_name_of


@pytest.fixture
def publish(hub, tmp_path):
    """Puts a tiny model on the hub. Each name has weights, and so an artifact, of its own."""

    def publish(repo, damage=lambda folder: None, shard_size="1GB", **access):
        seed = int.from_bytes(repo.encode()) % 1_000_003
        folder = save(tiny(seed=seed), tmp_path / "hub" / repo, max_shard_size=shard_size)
        damage(folder)
        return hub.publish(repo, folder, **access)

    return publish


@pytest.fixture
def leaves_nothing(stack):
    """Whatever the test deploys is torn down, and must then have left no file and no process."""
    files, known = stack.files(), {each.submission_id for each in stack.client.names()}
    services = set(map(service_name_of, stack.service_processes()))
    yield
    for record in stack.client.list(torndown=True):
        is_new = record.submission_id not in known
        if is_new and (stack.files() != files or record.status != "failed"):
            stack.client.teardown(record)
    assert set(map(service_name_of, stack.service_processes())) <= services
    assert stack.files() == files
