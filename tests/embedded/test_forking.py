"""The private names that forking takes. Each test fails when its library moves one."""

import asyncio
import subprocess
import sys
import uuid
from types import SimpleNamespace
from unittest.mock import AsyncMock

from prefect.runner import _starter_engine, runner

ENDS_A_RUN = """
import atexit, os, runpy, threading
from audition.embedded import forking

def engine(*_, **__):
    atexit.register(print, "exit handler", flush=True)
    wait = lambda: (threading.main_thread().join(), print("thread", flush=True))
    threading.Thread(target=wait).start()

atexit.register(print, "the fork server's", flush=True)
forking.forget_exit_handlers()
runpy.run_module = engine
forking._run_engine({"PREFECT__FLOW_RUN_ID": "0123456789"})
os._exit(0)
"""


def test_the_runner_starts_a_run_by_the_function_that_is_replaced(monkeypatch):
    monkeypatch.setattr(_starter_engine, "run_process", started := AsyncMock())
    run = SimpleNamespace(id=uuid.uuid4())
    asyncio.run(runner.EngineCommandStarter().start(run))
    options = started.call_args.kwargs
    assert options.keys() >= {"env", "task_status", "task_status_handler"}
    assert options["command"][1:] == ["-m", "prefect.engine"]
    assert options["env"]["PREFECT__FLOW_RUN_ID"] == str(run.id)


def test_a_forked_run_ends_its_threads_and_runs_only_its_own_exit_handlers():
    done = subprocess.run([sys.executable, "-c", ENDS_A_RUN], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["thread", "exit handler"], done.stderr
