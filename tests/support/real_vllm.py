"""The real vLLM whose `vllm` is on the PATH, in an environment of its own."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from audition.serving.vllm import ENVIRONMENT

PROGRAM = shutil.which("vllm")
NEEDS_VLLM = [
    pytest.mark.vllm,
    pytest.mark.skipif(not PROGRAM, reason="no vllm on the PATH; it is no dependency"),
]


class VllmRefusalError(Exception):
    """What vLLM raised, with its type's name."""


@contextmanager
def vllm_probe(folder):
    """Yield a function that calls those of vllm_probe.py, by name, in vLLM's environment."""
    python, script = (
        Path(PROGRAM).resolve().with_name("python3"),
        Path(__file__).with_stem("vllm_probe"),
    )
    reading, writing = os.pipe()
    child = subprocess.Popen(
        [python, "-P", script, str(writing)],
        stdin=subprocess.PIPE,
        pass_fds=[writing],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        text=True,
    )
    os.close(writing)

    def ask(*call):
        print(json.dumps(call), file=child.stdin, flush=True)
        line = answers.readline()
        assert line, f"The probe ended with status {child.wait()}."
        answer = json.loads(line)
        if "error" in answer:
            raise VllmRefusalError(answer["error"])
        return answer["value"]

    with child, os.fdopen(reading) as answers:
        yield ask
