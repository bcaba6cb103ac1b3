"""The manual's S3 policy for services, on MinIO."""

import pytest

from audition.base.errors import PlatformError
from audition.base.home import Home
from audition.prompting.chat import ChatRequest
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.s3 import S3Store
from tests.support.artifacts import listed_in, service_spec, stored
from tests.support.installation import services_policy
from tests.support.models import save, tiny
from tests.support.scripted import SECRET
from tests.support.servers import Minio
from tests.support.stack import eventually

pytestmark = pytest.mark.services

BUCKET = "read-only"


@pytest.fixture
def store(minio):
    return S3Store(minio.client(), BUCKET, "artifacts")


@pytest.fixture
def keys(minio):
    return minio.keys_limited_to(services_policy(BUCKET))


def test_a_service_loads_its_model_with_them(minio, store, keys, tmp_path):
    for file in folder_of(stored(save(tiny(), tmp_path / "repo"), tmp_path / "work")).iterdir():
        store.put("key/build", file)
    runtime = LocalRuntime(Home(tmp_path), threads=1, store_keys=lambda: keys)
    spec = service_spec(
        store.uri("key/build"),
        store=StoreAddress(endpoint_url=minio.url),
        variants_uri=listed_in(store),
    )
    try:
        with ServiceCaller(f"{runtime.create(spec)}/{SECRET}", "m_v1") as service:
            eventually(lambda: service.is_ready() or runtime.trouble(spec.id), 200)
            assert runtime.trouble(spec.id) is None
            assert service.chat(ChatRequest(), timeout=120).candidates
    finally:
        runtime.delete(spec.id)


def test_they_change_nothing_and_read_no_training_data(minio, store, keys, tmp_path):
    (file := tmp_path / "file").write_text("kept")
    for prefix in ("key/other", "finetunes/data"):
        store.put(prefix, file)
    before = minio.keys_in(BUCKET)
    reader = S3Store(Minio(minio.url, keys).client(), BUCKET, "artifacts")
    assert reader.read("key/other", "file") == b"kept"
    for action in (
        lambda: reader.put("key/new", file),
        lambda: reader.delete("key/other"),
        lambda: reader.sizes("key/other"),
        lambda: reader.read("finetunes/data", "file"),
    ):
        with pytest.raises(PlatformError, match=r"storage_denied.*AccessDenied"):
            action()
    assert minio.keys_in(BUCKET) == before
