import argparse
import json
import os
import platform
import re
import shutil
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from benchmarks import speed
from benchmarks.speed.figures import Figure, table

PARTS = {
    "generate": "serving",
    "reply": "serving",
    "next-turn": "serving",
    "users": "serving",
    "neighbours": "neighbours",
    "production": "production",
    "quantize": "quantizing",
    "quantize-large": "quantizing",
    "scale": "quantizing",
    "pipeline": "pipeline",
    "waits": "waits",
    "gateway": "gateway",
    "crowd": "crowd",
    "node-cache": "node_cache",
}


def main() -> None:
    arguments = _arguments()
    from benchmarks.speed.workshop import Workshop

    workshop, figures = Workshop(arguments.work.resolve()), {}
    for part in arguments.parts or PARTS:
        module = import_module(f"benchmarks.speed.{PARTS[part]}")
        before = psutil.cpu_times()
        with redirect_stdout(sys.stderr):
            figures[part] = getattr(module, part.replace("-", "_"))(workshop, arguments.rounds)
        figures[part].append(_stolen(before, psutil.cpu_times()))
        print(table(part, figures[part]), file=sys.stderr if arguments.json else None, flush=True)
    if arguments.json:
        parts = {
            part: [asdict(figure) | {"median": figure.median, "met": figure.met} for figure in some]
            for part, some in figures.items()
        }
        report = {"hardware": _hardware(), "rounds": arguments.rounds, "parts": parts}
        print(json.dumps(report, indent=2))
    else:
        print(f"{arguments.rounds} rounds on {_hardware()}.")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "make bench", "make bench ARGS='[PART ...] [OPTION ...]'", speed.__doc__
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side (default: 7)")
    parser.add_argument(
        "--work", type=Path, default=Path(".bench"), help="keeps peers and models (default: .bench)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with each round's values")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if sys.platform != "linux":
        parser.error("it reads memory from /proc, so it needs Linux")
    for part in ("pipeline", "node-cache"):
        if part in (arguments.parts or PARTS) and not shutil.which("minio"):
            parser.error(f"`{part}` needs `minio` on the PATH; install it, or name the other parts")
    try:
        arguments.work.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(
            f"--work must name a folder, and {arguments.work} cannot be one: {error.strerror}"
        )
    return arguments


def _stolen(before: Any, after: Any) -> Figure:
    """What a virtual machine's host gave to others. It slows the sides unequally."""
    wanted = sum(getattr(after, use) - getattr(before, use) for use in ("user", "system", "steal"))
    return Figure("CPU time withheld by the host, %", [100 * (after.steal - before.steal) / wanted])


def _hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}"


if __name__ == "__main__":
    main()
