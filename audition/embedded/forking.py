"""Starts each flow run as a fork of a process that has done its imports.

A new interpreter spends longer importing Prefect, torch and transformers than a small model takes
to convert. A fork is still a process of its own, to be cancelled or killed alone.

Prefect and CPython have no public calls for this, so all the private names that it takes are in
this module. tests/embedded/test_forking.py fails if one moves.
"""

import atexit
import logging
import multiprocessing
import os
import runpy
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskStatus
from prefect.runner import _starter_engine
from prefect.utilities.processutils import run_process

from audition.base.processes import FORK_NAME

logger = logging.getLogger(__name__)


def fork_flow_runs() -> bool:
    """Make the runner fork its runs, on Linux only: macOS's libraries do not survive a fork."""
    if sys.platform != "linux":
        return False
    multiprocessing.set_forkserver_preload(["audition.embedded.preload"])
    with suppress(OSError):  # The first run says why.
        forkserver.ensure_running()  # It imports while the rest of the stack starts.
    # Prefect's runner has no option for it, and names this as the place to override.
    vars(_starter_engine)["run_process"] = _run_forked
    return True


def forget_exit_handlers() -> None:
    """Call in the fork server, or each run would clean up after that process as it ends."""
    atexit._clear()


async def _run_forked(
    *,
    env: Mapping[str, str],
    task_status: TaskStatus[Any],
    task_status_handler: Callable[[Any], Any],
    **options: Any,
) -> None:
    process = multiprocessing.get_context("forkserver").Process(target=_run_engine, args=(env,))
    try:
        await anyio.to_thread.run_sync(process.start)
    except (OSError, EOFError) as error:  # As when a cleaner of /tmp has taken its socket.
        logger.warning("The fork server has failed (%r), so this run starts afresh", error)
        await run_process(
            env=env, task_status=task_status, task_status_handler=task_status_handler, **options
        )
        return
    task_status.started(task_status_handler(process))
    await anyio.wait_readable(process.sentinel)
    process.join()


def _run_engine(env: Mapping[str, str]) -> None:
    os.environ.update(env)
    with suppress(OSError):
        Path("/proc/self/comm").write_text(FORK_NAME + env["PREFECT__FLOW_RUN_ID"][-8:])
    sys.argv = ["prefect.engine"]
    sys.modules.pop("prefect.engine", None)
    try:
        runpy.run_module("prefect.engine", run_name="__main__")
    finally:
        # A fork skips an interpreter's shutdown, from which Prefect sends its last logs.
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
