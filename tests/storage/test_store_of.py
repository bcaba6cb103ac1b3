"""Which store holds a build, once the settings name another."""

import pytest
from prefect_aws import AwsCredentials

from audition.base.errors import PlatformError
from audition.blocks import FolderStorage, LocalServices, S3Storage, stores
from audition.registry import Build


@pytest.fixture
def switch(monkeypatch):
    def switch(storage):
        saved = storage if isinstance(storage, S3Storage) else None
        monkeypatch.setattr(stores, "current_storage", lambda: storage)
        monkeypatch.setattr(stores, "current_services", LocalServices)
        monkeypatch.setattr(S3Storage, "saved", lambda: saved)

    return switch


def built_in(storage, tmp_path):
    build = Build("key", "0a1b2c3d-build", store=stores.location_of(storage))
    (tmp_path / "weights").write_text("w")
    storage.store().put(build.prefix, tmp_path / "weights")
    return build


def test_a_copy_of_a_registry_never_reaches_into_the_originals_store(switch, tmp_path):
    build = built_in(FolderStorage(path=str(tmp_path / "production")), tmp_path)
    switch(FolderStorage(path=str(tmp_path / "staging")))
    assert stores.store_of(build, "0a1b2c3d").sizes(build.prefix) == {"weights": 1}
    assert stores.store_of(build, "ffffffff").sizes(build.prefix) == {}


@pytest.mark.services
def test_a_build_is_found_in_its_bucket_after_a_move_to_another_or_to_a_folder(
    switch, minio, tmp_path
):
    def bucket(name, server):
        keys = {name.lower(): value for name, value in server.keys.items()}
        credentials = AwsCredentials(**keys, aws_client_parameters={"endpoint_url": server.url})
        return S3Storage(bucket=name, credentials=credentials)

    build = built_in(old := bucket("before-the-move", minio), tmp_path)
    switch(bucket("after-the-move", minio))
    stores.refuse_if_out_of_reach(build, found := stores.store_of(build, "0a1b2c3d"))
    assert found.sizes(build.prefix) == {"weights": 1}

    switch(FolderStorage(path=str(tmp_path)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("audition.blocks.s3.load_if_saved", lambda *_: old.credentials)
        found = stores.store_of(build, "0a1b2c3d")
    with pytest.raises(PlatformError, match=r"artifact_elsewhere.*before-the-move"):
        stores.refuse_if_out_of_reach(build, found)
    found.delete(build.prefix)
    assert old.store().sizes(build.prefix) == {}
