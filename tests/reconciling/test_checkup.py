from types import SimpleNamespace

import pytest

from audition.base.errors import PermanentError, PlatformError, TransientError
from audition.reconciling import checkup
from audition.storage import FolderStore
from tests.support.services import NotingRuntime, serve


def test_the_store_must_give_back_what_was_written_and_is_left_empty(tmp_path, monkeypatch):
    store = FolderStore(tmp_path)
    assert checkup.check_store(store).startswith(f"{tmp_path.as_uri()}/ ")
    monkeypatch.setattr(store, "read", lambda *_: b"stale")
    with pytest.raises(PlatformError, match="storage_unavailable"):
        checkup.check_store(store)
    assert list(tmp_path.iterdir()) == []


def test_scratch_needs_a_gigabyte(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    assert "free" in checkup.check_scratch(tmp_path / "new")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9 - 1))
    with pytest.raises(PermanentError, match="disk_full"):
        checkup.check_scratch(tmp_path / "new")


def test_a_deployed_model_without_a_service_is_named(registry, register):
    up, down, _pending = (register(f"owner/{name}") for name in ("up", "down", "pending"))
    runtime = NotingRuntime(alive={serve(registry, up)})
    serve(registry, down)
    with pytest.raises(TransientError, match=r"not running: owner-down_v1\."):
        checkup.check_services(registry, runtime, SimpleNamespace(unfinished=list))
