"""Models that are read from the installation's own bucket."""

import json
import uuid

import pytest
import torch

from audition.base.errors import PermanentError, RefusedError
from audition.blocks import HubCredentials
from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.reading.source import HubAccess
from audition.storage import StoredFile
from audition.storage.s3 import S3Store
from audition.submission import read_source
from tests.support.models import checked, conversion, load, logits, save, tiny


def codes(source, access):
    return [problem.code for problem in checked(source, access).problems]


@pytest.fixture
def store(minio):
    return S3Store(minio.client(), f"test-{uuid.uuid4().hex}", "team/artifacts")


def upload(store, folder, *, with_manifest):
    if with_manifest:
        files = [StoredFile.of(path).model_dump() for path in folder.iterdir()]
        (folder / "manifest.json").write_text(json.dumps({"files": files}))
    for path in folder.iterdir():
        store.put("finetunes/my model", path)
    return store.uri("finetunes/my model")


@pytest.mark.services
@pytest.mark.parametrize("with_manifest", [True, False])
def test_a_stored_model_converts_and_a_change_after_preflight_is_caught(
    store, tmp_path, with_manifest
):
    access, folder = HubAccess(store=lambda: store), save(model := tiny(), tmp_path / "model")
    uri = upload(store, folder, with_manifest=with_manifest)
    converted = conversion(f"{uri}/", tmp_path / "scratch", access=access).write()
    assert torch.equal(logits(load(converted)), logits(model))
    recipe = checked(uri, access).recipes["model"]
    assert (recipe.key == checked(folder).recipes["model"].key) == with_manifest

    store.put("finetunes/my model", save(tiny(seed=1), tmp_path / "new") / "model.safetensors")
    with pytest.raises(PermanentError, match=r"source_changed.*model\.safetensors"):
        DirectConversion(recipe, access, tmp_path / "again")


@pytest.mark.services
def test_only_the_stores_own_prefix_can_be_read(store, tmp_path):
    uri = upload(store, save(tiny(), tmp_path / "model"), with_manifest=False)
    access = HubAccess(store=lambda: store)
    for own, other in (("test-", "other-"), ("artifacts", "results"), ("artifacts", "artifacts2")):
        assert codes(uri.replace(own, other), access) == ["outside_store"]
    assert codes(uri.removesuffix(" model"), access) == ["repo_not_found"]
    assert codes(uri, HubAccess()) == ["outside_store"]


@pytest.mark.parametrize("rest", ["", "/", "/a/../b", "/a//b", "/a/.", "/a\nb"])
def test_a_uri_names_a_plain_prefix(rest):
    with pytest.raises(RefusedError, match="invalid_repo"):
        read_source({"model_repo": f"s3://bucket{rest}"})


def test_a_caller_of_the_gateway_reaches_no_store(hub, tmp_path, monkeypatch):
    uri = "s3://bucket/artifacts/finetunes/model"
    for fields in ({"model_repo": uri}, {"model_repo": "a/b", "reward_repo": f" {uri}"}):
        with pytest.raises(RefusedError, match="hub_only"):
            read_source(fields, hub_only=True)

    def opened():
        raise AssertionError("the store was opened")

    monkeypatch.setattr("audition.blocks.credentials.current_bucket", opened)
    credentials = HubCredentials(endpoint=hub.url)
    assert codes(uri, credentials.access(None, remote=True)) == ["outside_store"]
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": uri}))
    (tmp_path / "adapter_model.safetensors").write_bytes(b"never read")
    hub.publish("stored/adapter", tmp_path)
    for remote in (True, False):
        access = credentials.access(None, remote=remote)
        assert codes("stored/adapter", access) == ["adapter_base_unavailable"]
