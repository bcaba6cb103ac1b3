"""What the timed programs share. Peers import it too, so it needs only the standard library."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

TOP_K, OUTPUT_TOKENS = 40, 64


def setup() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def serve(work: Callable[..., Mapping[str, float]]) -> None:
    """A line of arguments in, a line of measures out. Whatever else is printed goes to stderr."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        began = time.perf_counter()
        measures = work(**json.loads(line))
        taken = {"seconds": time.perf_counter() - began, "peak_mb": megabytes("VmHWM")}
        print(json.dumps({**measures, **taken}), file=answers, flush=True)


def megabytes(field: str) -> float:
    """This process's resident memory: `VmRSS` now, or `VmHWM` at its peak."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6
