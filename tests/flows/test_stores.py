"""The storage settings change while artifacts lie in the old store."""

import pytest

from audition.storage.folder import folder_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]


@pytest.mark.long
def test_weights_are_served_and_deleted_where_they_lie(stack, hub, publish, tmp_path):
    publish("moved/model")
    client = stack.client
    record = client.wait(client.deploy("moved/model", quantization="none", best_of=1))
    del hub.repos["moved/model"]  # The store now has the only copy.
    with stack.block("audition-folder-storage", path=str(tmp_path / "new store")):
        again = client.wait(client.redeploy(record))
        assert (again.status, again.artifact_uri) == ("deployed", record.artifact_uri)
        client.teardown(record)
    assert not folder_of(record.artifact_uri).exists()
