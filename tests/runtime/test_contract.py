"""What every runtime promises, with real services."""

from dataclasses import dataclass, replace

import pytest
import yaml

from audition.base.home import Home
from audition.base.naming import ServiceId
from audition.prompting.chat import ChatRequest
from audition.records import Placement
from audition.runtime import LocalRuntime, pods
from audition.runtime.caller import ServiceCaller
from audition.storage import FolderStore
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.s3 import S3Store
from tests.support.artifacts import listed_in, service_spec, stored
from tests.support.cluster import kserve_block
from tests.support.models import save, tiny
from tests.support.scripted import SECRET
from tests.support.stack import eventually

CHAT, PROFILER = ServiceId("m", 2), ServiceId("m-profiler", 2, "profiler")


@dataclass
class Side:
    runtime: object
    store: object
    fields: dict

    def spec(self, prefix, **fields):
        own = {"variants_uri": listed_in(self.store), **self.fields}
        return service_spec(self.store.uri(prefix), **own | fields)


ON_A_CLUSTER = [pytest.param(m, marks=pytest.mark.cluster) for m in ("Standard", "Deployment")]


@pytest.fixture(params=["local", *ON_A_CLUSTER])
def side(request, tmp_path):
    if request.param == "local":
        side = Side(LocalRuntime(Home(tmp_path), threads=1), FolderStore(tmp_path / "store"), {})
    else:
        kubernetes, minio, options = map(
            request.getfixturevalue, ("kubernetes", "node_minio", "cluster_options")
        )
        placement = Placement(gpu_class="small", gpu_count=1, bytes_per_gpu=1, engine_share=0.9)
        fields = {"store": StoreAddress(endpoint_url=minio.url), "placement": placement}
        runtime = kserve_block(kubernetes, options["image"], mode=request.param).runtime()
        side = Side(runtime, S3Store(minio.client(), "contract"), fields)
    yield side
    for service in (CHAT, PROFILER):
        side.runtime.delete(replace(service, epoch=99))
    if request.param != "local":
        for kind in ("inferenceservices", "deployments", "replicasets", "services"):
            assert kubernetes.find(kind, "audition/epoch") == []
        assert not any(map(pods.is_running, kubernetes.find("pods", "audition/epoch")))
        # One that has ended stays in view until the kubelet has cleared its volumes away.
        eventually(lambda: not kubernetes.find("pods", "audition/epoch"))


def test_a_service_is_made_once_answers_and_yields_only_to_its_own_epoch_or_later(side, tmp_path):
    folder = folder_of(stored(save(tiny(), tmp_path / "repo"), tmp_path / "work", "none"))
    for file in folder.iterdir():
        side.store.put("key/build", file)
    runtime, spec = side.runtime, side.spec("key/build", id=CHAT, installation="0a1b2c3d")
    assert "key/build" in yaml.safe_dump(runtime.render(spec))
    endpoint = runtime.create(spec)
    assert runtime.create(spec) == endpoint
    with ServiceCaller(f"{endpoint}/{SECRET}", "m_v1") as service:
        eventually(lambda: service.is_ready() or runtime.trouble(CHAT), seconds=200)
        assert runtime.trouble(CHAT) is None
        assert len(service.chat(ChatRequest(), timeout=60).candidates) == 1
        assert "m is ready" in runtime.recent_log(CHAT)

        assert not any(map(runtime.delete, (ServiceId("m", 1), ServiceId("m1", 9), PROFILER)))
        assert service.is_ready(timeout=30)

        assert runtime.create(spec.model_copy(update={"id": PROFILER})) != endpoint
        listed = {(s.id, s.installation) for s in runtime.services()}
        assert listed == {(CHAT, "0a1b2c3d"), (PROFILER, "0a1b2c3d")}
        assert list(map(runtime.delete, (CHAT, PROFILER, CHAT))) == [True, True, False]
        assert runtime.services() == []
        assert not service.is_ready()
    # On one machine, that is also how a restored home looks, where nothing has crashed.
    gone = "stack_stopped" if isinstance(runtime, LocalRuntime) else "service_died"
    assert [runtime.trouble(each).failure.code for each in (CHAT, PROFILER)] == [gone, gone]


def test_a_later_epoch_takes_the_place_and_its_own_error_comes_back_typed(side):
    runtime = side.runtime
    for epoch in (1, 2):
        runtime.create(side.spec("key/absent", id=ServiceId("m", epoch)))
    assert not runtime.delete(ServiceId("m", 1))
    trouble = eventually(lambda: runtime.trouble(CHAT), seconds=200)
    assert (trouble.failure.code, trouble.final) == ("artifact_corrupt", True)
    assert (runtime.delete(CHAT), runtime.delete(CHAT)) == (True, False)
