import os
import shutil
import tempfile

# Before anything imports the libraries that read these.
_STATE = tempfile.mkdtemp(prefix="audition-tests-")
for name in [name for name in os.environ if name.startswith(("PREFECT_", "AUDITION_", "AWS_"))]:
    del os.environ[name]
os.environ.update(
    AUDITION_HOME=f"{_STATE}/home",
    AWS_CONFIG_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    KUBECONFIG=os.devnull,
    PREFECT_HOME=f"{_STATE}/prefect",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_EPHEMERAL_ENABLED="false",
    TOKENIZERS_PARALLELISM="false",
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from audition.base import redaction  # noqa: E402
from audition.submission import read_source  # noqa: E402
from tests.support import replicas, servers  # noqa: E402
from tests.support.hub import LoopbackHub  # noqa: E402
from tests.support.stack import RunningStack  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")


pytest_plugins = ["tests.support.cluster_fixtures", "tests.support.fault_options"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "stack" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("stack"))


def pytest_unconfigure():
    shutil.rmtree(_STATE, ignore_errors=True)


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """Or a test's token, such as "wrong", would be redacted from every later test's messages."""
    monkeypatch.setattr(redaction, "_known", set(redaction._known))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home of the test's own, which does not exist yet."""
    monkeypatch.setenv("AUDITION_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def no_gpu(monkeypatch):
    """For a test that needs the CPU's float32, or its tensors there."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture
def read_saved(tmp_path):
    """Save text or bytes as a file, and read it as a submission."""

    def read(content, name="submission.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(tmp_path / name)

    return read


@pytest.fixture(scope="session")
def hub():
    with LoopbackHub() as hub:
        yield hub


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with replicas.pgbouncer(postgres) as pooler:
        yield pooler


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def stack(tmp_path_factory, hub):
    """One embedded stack for the whole run, pointed at the loopback hub."""
    with RunningStack(tmp_path_factory.mktemp("stack") / "a home") as stack:
        stack.set_block("audition-hub-credentials", endpoint=hub.url)
        stack.set_block("audition-policy", stress_requests=3)
        stack.set_block("audition-evaluation", after_deploy=False)
        stack.set_block("audition-profiler", after_deploy=False)
        stack.set_block("audition-local-services", threads=1)
        stack.pause("reconcile")  # Or it could repair what a test has broken on purpose.
        yield stack
