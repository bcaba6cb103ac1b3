"""What each image holds, as seen from a pod that is as confined as Audition's own."""

import pytest

from audition.runtime import pods
from tests.support.stack import eventually

pytestmark = pytest.mark.cluster

# As Triton does at its first kernel: compile a shared library under HOME, and load it.
COMPILES = r"""
import ctypes, pathlib, shutil, subprocess
source = pathlib.Path.home() / "launcher.c"
source.write_text('#include <stdlib.h>\nint launch(void) { return atoi("40") + 2; }')
subprocess.run([shutil.which("gcc"), source, "-O3", "-shared", "-fPIC", "-o", "a.so"], check=True)
print(ctypes.CDLL("./a.so").launch())
"""
FINDS_PACKAGES = """
from importlib.util import find_spec
print(*(find_spec(name).origin.startswith("/opt/audition/") for name in ("torch", "transformers")))
"""


@pytest.fixture
def printed(kubernetes, cluster_options):
    def printed(image, program):
        container = {
            "name": "program",
            "image": cluster_options["image"].format(image),
            "command": ["python", "-c", program],
            "securityContext": {**pods.CONTAINER_SECURITY, "readOnlyRootFilesystem": True},
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        spec = {
            "restartPolicy": "Never",
            "securityContext": pods.POD_SECURITY,
            "containers": [container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }
        metadata = {"name": "program", "labels": {"test": "program"}}
        kubernetes.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        eventually(lambda: not pods.is_running(kubernetes.pod("test=program")), 200)
        return kubernetes.kubectl("logs", "program").strip()

    yield printed
    kubernetes.kubectl("delete", "pod", "program", "--ignore-not-found")


def test_the_convert_image_compiles_a_c_file(printed):
    assert printed("convert", COMPILES) == "42"


def test_the_serving_image_shares_vllms_torch_and_has_its_own_transformers(printed):
    assert printed("serving", FINDS_PACKAGES) == "False True"
