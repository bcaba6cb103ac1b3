"""What a node's cache keeps, and what makes way."""

import os
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import httpx
import pytest

from audition.storage.address import StoreAddress
from audition.storage.cache_keeper import inventory
from audition.storage.node_cache import CacheSpec, NodeCache, Origin, cache_name

HOLDS = """
import sys
from audition.storage.node_cache import CacheSpec, NodeCache, Origin
cache = NodeCache(CacheSpec.model_validate_json(sys.argv[1]))
print(cache.hold(Origin.model_validate_json(sys.argv[2])), flush=True)
sys.stdin.read()
"""


def origin(uri, size=10):
    return Origin(uri=uri, store=StoreAddress(), size=size)


class Node:
    def __init__(self, folder):
        self.spec, self._users = CacheSpec(folder=folder, limit_bytes=30), []

    def cache(self, **changes):
        self._users.append(NodeCache(self.spec.model_copy(update=changes)))
        return self._users[-1]

    def start(self, uri, size=10, **changes):
        """As a service does. Returns its view of the cache, or None if there is no room."""
        folder = (cache := self.cache(**changes)).hold(origin(uri, size))
        if folder:
            (folder / "weights").write_bytes(bytes(size))
        return folder and cache

    def served(self, uris):
        """One after another, long ago."""
        for second, uri in enumerate(uris):
            self.start(uri).close()
            os.utime(self.spec.folder / cache_name(uri) / "origin.json", (second, second))

    def kept(self):
        return "".join(uri for uri in "abcde" if self.cache().has(cache_name(uri)))

    def stop_all(self):
        for each in self._users:
            each.close()


@pytest.fixture
def node(tmp_path):
    yield (node := Node(tmp_path / "cache"))
    node.stop_all()


@pytest.fixture
def disk_of_100_bytes(node, monkeypatch):
    def usage(_):
        used = sum(file.stat().st_size for file in node.spec.folder.rglob("weights"))
        return SimpleNamespace(total=100, free=100 - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)


def test_the_least_recently_used_make_way_and_no_more_than_must(node):
    node.served("abc")
    node.start("a").close()
    node.start("d")
    assert node.kept() == "acd"
    node.start("e", 20)
    assert node.kept() == "de"


def test_what_a_service_uses_stays_and_the_newcomer_goes_without(node):
    first, second = node.start("a", 20), node.start("a", 20)
    node.start("b").close()
    first.close()
    assert (node.start("c", 11), node.kept()) == (None, "ab")
    assert (node.cache().sweep(lambda copy: False), node.kept()) == (["b"], "a")
    second.close()
    assert node.start("c", 11)
    assert node.kept() == "c"


def test_one_that_is_larger_than_the_cache_evicts_nothing(node):
    node.served("ab")
    assert (node.start("c", 31), node.kept()) == (None, "ab")


def test_a_download_counts_in_full_until_its_process_is_killed(node):
    arguments = [node.spec.model_dump_json(), origin("a", 30).model_dump_json()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS, *arguments], **pipes) as process:
        assert process.stdout.readline()
        assert node.start("b") is None
        process.kill()
    assert node.start("b")
    assert not (node.spec.folder / cache_name("a")).exists()


def test_a_service_that_ran_for_long_counts_as_recent(node):
    running = node.start("a")
    os.utime(node.spec.folder / cache_name("a") / "origin.json", (0, 0))
    node.served("dbc")
    running.close()
    node.start("e")
    assert node.kept() == "ace"


@pytest.mark.usefixtures("disk_of_100_bytes")
def test_unused_copies_make_way_on_a_disk_that_fills(node):
    node.served("abc")
    assert node.start("d", 60, limit_bytes=999, free_share=0.2)
    assert node.kept() == "bcd"
    assert node.start("e", 31) is None  # It needs the disk for a copy of its own.
    assert node.kept() == "d"
    assert node.start("e", 41, limit_bytes=999) is None


@pytest.mark.usefixtures("disk_of_100_bytes")
def test_a_sweep_removes_the_unwanted_and_keeps_to_the_limits(node):
    node.served("abc")
    assert node.cache().sweep(lambda copy: copy.origin.uri != "b") == ["b"]
    assert node.cache(free_share=0.9).sweep(lambda copy: True) == ["a"]
    assert node.cache(limit_bytes=0).sweep(lambda copy: True) == ["c"]


def test_what_a_kill_left_half_made_goes_and_what_is_not_ours_stays(node):
    node.served("ab")
    (node.spec.folder / cache_name("a") / "origin.json").unlink()
    (node.spec.folder / cache_name("b") / "origin.json").write_text("{")
    (node.spec.folder / "lost+found").mkdir()
    node.cache().sweep(lambda copy: True)
    assert sorted(each.name for each in node.spec.folder.iterdir()) == ["lock", "lost+found"]


def test_the_keeper_says_only_whether_a_copy_is_here(node):
    node.served("a")
    with inventory(node.cache(), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False
        ) as http:
            names = (cache_name("a"), cache_name("b"), "", "lock", "*")
            assert [http.head(name).status_code for name in names] == [200, 404, 404, 404, 404]
            assert http.get(f"{cache_name('a')}/files/weights").status_code == 501
        server.shutdown()
