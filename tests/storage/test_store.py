import pytest

from audition.errors import PermanentError
from audition.storage import FolderStore, Manifest, StoredFile
from audition.storage.folder import folder_of
from audition.storage.manifest import is_complete, verify


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "a store #1")


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "weights").write_bytes(b"0123456789")
    return tmp_path / "weights"


def manifest_for(weights):
    fields = {
        "format_version": 1,
        "key": "k",
        "role": "model",
        "quantization": None,
        "quality": None,
    }
    return Manifest(**fields, sources=[], files=[StoredFile.of(weights)]).write(weights.parent)


def test_deleting_a_prefix_spares_one_that_starts_the_same(store, weights):
    for prefix in ("key/v1", "key/v11"):
        store.put(prefix, weights)
    store.delete("key/v1")
    store.delete("key/v1")
    assert (store.sizes("key/v1"), store.read("key/v1", "weights")) == ({}, None)
    assert store.read("key/v11", "weights") == b"0123456789"
    store.delete("key/v11")
    assert not folder_of(store.uri("key")).exists()


@pytest.mark.parametrize("prefix", ["", "..", "key/../..", "/etc", "key/"])
def test_a_prefix_cannot_name_the_whole_store_or_leave_it(store, prefix):
    with pytest.raises(ValueError, match="not a prefix"):
        store.uri(prefix)


def test_there_is_no_artifact_until_its_manifest_and_none_without_its_files(store, weights):
    store.put("key/build", weights)
    assert not is_complete(store, "key/build")
    store.put("key/build", manifest_for(weights))
    assert is_complete(store, "key/build")
    (folder_of(store.uri("key/build")) / "weights").unlink()
    assert not is_complete(store, "key/build")


def test_one_changed_byte_fails_verification_by_name(store, weights):
    store.put("key/build", weights)
    store.put("key/build", manifest_for(weights))
    folder = folder_of(store.uri("key/build"))
    verify(folder)
    (folder / "weights").write_bytes(b"0123456780")
    with pytest.raises(PermanentError, match=r"artifact_corrupt.*: weights"):
        verify(folder)
