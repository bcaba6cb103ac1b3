import sys

import psutil
import pytest

from audition.base.home import OWNER_VARIABLE, Home
from audition.base.naming import ServiceId
from audition.base.processes import has_gpu, marked, stop_all
from audition.prompting.chat import ChatRequest
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.storage import FolderStore
from tests.support.artifacts import listed_in, service_spec, stored
from tests.support.models import save, tiny
from tests.support.scripted import SECRET
from tests.support.stack import eventually

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or has_gpu(), reason="services are forked only on Linux with no GPU"
)


@pytest.fixture
def home(tmp_path):
    yield (home := Home(tmp_path))
    stop_all(marked(OWNER_VARIABLE, str(home.root)))


def test_forks_have_no_credentials_draw_apart_and_outlive_their_server(home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not-for-services")
    runtime = LocalRuntime(home, threads=1)
    runtime.warm_up()
    runtime.warm_up()
    (server,) = marked(OWNER_VARIABLE, str(home.root))
    uri = stored(save(tiny(), home.root / "repo"), home.root / "work", "none")
    variants = listed_in(FolderStore(home.root / "store"))

    def start(name, by=runtime):
        return by.create(service_spec(uri, id=ServiceId(name, 1), variants_uri=variants))

    def reply(address):
        with ServiceCaller(f"{address}/{SECRET}", "m_v1") as service:
            eventually(service.is_ready)
            return service.chat(ChatRequest(), timeout=60).model_output

    one, two = start("one"), start("two")
    assert sorted(child.name() for child in server.children()) == ["one", "two"]
    assert not any("HF_TOKEN" in child.environ() for child in server.children())
    assert reply(one) != reply(two)
    assert "one is ready" in runtime.recent_log(ServiceId("one", 1))

    # Libraries read the number of threads as they are imported, so this one cannot be a fork.
    start("three", LocalRuntime(home, threads=2))
    three = runtime.process_of(ServiceId("three", 1))
    assert three.environment()["OMP_NUM_THREADS"] == "2"
    assert three.process().parent() == psutil.Process()
    eventually(lambda: not server.is_running())
    assert reply(one)
