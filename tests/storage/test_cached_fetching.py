"""Fetching through a node's cache, from MinIO, with the keys that a service has."""

import errno
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from audition.base.errors import AuditionError, TransientError
from audition.storage.address import StoreAddress
from audition.storage.cache_keeper import is_still_stored
from audition.storage.fetching import verified_folder
from audition.storage.node_cache import CacheSpec, NodeCache, cache_name
from audition.storage.prefetching import ComingArtifact, fetch_stored_shards
from audition.storage.s3 import S3Store
from tests.support.artifacts import write_manifest
from tests.support.installation import services_policy
from tests.support.throttle import Throttle

pytestmark = pytest.mark.services

SHARDS, SHARD_BYTES = ["one", "two", "three"], 300_000
PREFIX = "key/build"


class Scene:
    def __init__(self, folder, store, link, users):
        self.folder, self.store, self._link, self._users = folder, store, link, users
        self.uri, self.address = store.uri(PREFIX), StoreAddress(endpoint_url=link.url)
        self.spec = CacheSpec(folder=folder / "cache", limit_bytes=10**7)
        (folder / "source").mkdir()
        for name in SHARDS:
            (folder / "source" / name).write_bytes(os.urandom(SHARD_BYTES))
        write_manifest(folder / "source")

    def put(self, *names):
        for name in names or (*SHARDS, "manifest.json"):
            self.store.put(PREFIX, self.folder / "source" / name)

    def cache(self, **changes):
        return self._users.enter_context(closing(NodeCache(self.spec.model_copy(update=changes))))

    def start(self, **changes):
        """Fetch as a service does, and stop. Returns where the files were."""
        cache = self.cache(**changes)
        folder = verified_folder(self.uri, self.address, self.folder / "own", cache)
        assert contents(folder) == contents(self.folder / "source")
        cache.close()
        return folder

    def shards_downloaded(self):
        return self._link.down.carried // SHARD_BYTES


def contents(folder):
    return {name: (folder / name).read_bytes() for name in SHARDS}


@pytest.fixture
def scene(minio, tmp_path, monkeypatch):
    bucket = f"test-{uuid.uuid4().hex}"
    for name, value in minio.keys_limited_to(services_policy(bucket)).items():
        monkeypatch.setenv(name, value)
    with Throttle(minio.url) as link, ExitStack() as users:
        yield Scene(tmp_path, S3Store(minio.client(), bucket, "artifacts"), link, users)


def test_services_that_start_at_once_and_later_download_it_once(scene):
    scene.put()
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(lambda _: scene.start(), range(4)))
    assert scene.start() == folder
    assert (scene.shards_downloaded(), (scene.folder / "own").exists()) == (3, False)


def test_only_what_is_damaged_or_missing_is_fetched_again_and_strays_go(scene):
    scene.put()
    folder = scene.start()
    (folder / "one").write_bytes(bytes(SHARD_BYTES))
    (folder / "two").rename(folder / "two.1a2B3c4D")  # As a killed download leaves it.
    (folder / "extra.safetensors").touch()
    write_manifest(folder)  # One that agrees with the damage.
    assert {path.name for path in scene.start().iterdir()} == {*SHARDS, "manifest.json"}
    assert scene.shards_downloaded() == 3 + 2


def test_a_copy_never_stands_in_for_an_artifact_that_is_gone(scene):
    scene.put()
    scene.start()
    assert scene.cache().sweep(is_still_stored) == []
    scene.store.delete(PREFIX)
    with pytest.raises(AuditionError, match=r"artifact_corrupt|storage_denied"):
        scene.start()
    assert scene.cache().sweep(is_still_stored) == [scene.uri]


def test_the_keeper_keeps_nothing_that_it_is_refused(scene, monkeypatch):
    scene.put()
    scene.start()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "revoked")
    assert scene.cache().sweep(is_still_stored) == [scene.uri]


def test_while_the_store_is_away_a_copy_stays_for_a_day(scene, monkeypatch):
    def away(*_):
        raise TransientError("storage_unavailable", "It is away.", "Wait.")

    scene.put()
    folder = scene.start()
    monkeypatch.setattr(S3Store, "read", away)
    assert scene.cache().sweep(is_still_stored) == []
    os.utime(folder.parent / "origin.json", (0, 0))
    assert scene.cache().sweep(is_still_stored) == [scene.uri]


def test_a_cache_that_is_too_small_or_unusable_costs_only_the_download(scene):
    scene.put()
    assert scene.start(limit_bytes=3 * SHARD_BYTES - 1) == scene.folder / "own"
    assert scene.start(folder=scene.folder / "source/one/cache") == scene.folder / "own"


def test_a_cache_whose_disk_fills_in_a_download_gives_the_room_back(scene, monkeypatch):
    download = S3Store.download

    def fills(self, prefix, name, path):
        if name == "two" and path.is_relative_to(scene.spec.folder):
            raise OSError(errno.ENOSPC, "No space left on device")
        download(self, prefix, name, path)

    scene.put()
    monkeypatch.setattr(S3Store, "download", fills)
    assert scene.start() == scene.folder / "own"
    assert not scene.cache().has(cache_name(scene.uri))


def test_shards_are_fetched_as_they_are_stored_and_the_service_checks_them(scene):
    coming = ComingArtifact(uri=scene.uri, store=scene.address, size=10**6, shards=SHARDS)
    cache = scene.cache()
    (scene.folder / "two").write_bytes(bytes(SHARD_BYTES))  # Of a conversion's earlier attempt.
    scene.store.put(PREFIX, scene.folder / "two")
    scene.put("one")
    assert [fetch_stored_shards(coming, cache) for _ in range(2)] == [False, False]
    assert (scene.shards_downloaded(), scene.cache().sweep(is_still_stored)) == (2, [])
    scene.put()
    assert (fetch_stored_shards(coming, cache), scene.shards_downloaded()) == (True, 3)
    scene.start()
    assert scene.shards_downloaded() == 3 + 1
