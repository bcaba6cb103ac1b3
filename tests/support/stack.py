"""A real embedded stack, driven through the CLI and the client."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
from filelock import FileLock

from audition import Client
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.processes import FORK_NAME, Detached, bind_loopback, marked
from audition.prefect_api import PrefectApi
from audition.registry import Database, Registry


def run_cli(*arguments, home, program=None, env=None, seconds=400, **options):
    program = program or Path(sys.executable).with_name("audition")
    env = {**os.environ, "AUDITION_HOME": str(home), **(env or {})}
    command = [str(program), *map(str, arguments)]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=seconds, **options
    )


def start_cli(*arguments, home, env=None):
    env = {**os.environ, "AUDITION_HOME": str(home), **(env or {})}
    command = [Path(sys.executable).with_name("audition"), *arguments]
    # A shell's background job would pass on that it ignores Ctrl-C.
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, preexec_fn=hearing)


def eventually(condition, seconds=90, pause=0.1):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def service_name_of(process):
    found = re.search("/services/([^/]+)/", process.as_dict(["cwd"])["cwd"] or "")
    return found and found[1]


class RunningStack:
    def __init__(self, home):
        self.home = home
        self.client = Client(home=home)

    def __enter__(self):
        try:
            self.url = self.client.up().prefect_url
        except BaseException:
            self.client.down()
            raise
        self.api = PrefectApi(f"{self.url}/api", Home.locate(self.home).prefect_auth())
        self.http = httpx.Client(base_url=self.api.url_with_password, trust_env=False, timeout=30)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.client.down()

    def cli(self, *arguments, status=0, **options):
        """Run a command with --json, and return its one document."""
        done = run_cli(*arguments, "--json", home=self.home, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    def post(self, path, body=None):
        return self.api.call("POST", path, body or {})

    def set_block(self, slug, **values):
        block = self.api.call("GET", f"/block_types/slug/{slug}/block_documents/name/default")
        self.api.call("PATCH", f"/block_documents/{block['id']}", {"data": values})
        return {name: block["data"][name] for name in values}

    @contextmanager
    def block(self, slug, **values):
        before = self.set_block(slug, **values)
        try:
            yield
        finally:
            self.set_block(slug, **before)

    def pause(self, flow):
        self.post(f"/deployments/{self.api.deployment(flow)['id']}/pause_deployment")

    @contextmanager
    def unsupervised(self):
        """What a test kills stays dead. The supervisor is held, as any start would replace it."""
        supervisor = self.process("supervisor")
        with (
            FileLock(self.home / "stack/lock"),
            FileLock(self.home / "services.lock"),
            closing(sqlite3.connect(self.home / "registry.db", timeout=30)) as registry,
        ):
            registry.execute("BEGIN EXCLUSIVE")  # Or it could be held in the middle of a read.
            supervisor.suspend()
            eventually(lambda: supervisor.status() == "stopped")
        try:
            yield
        finally:
            supervisor.resume()

    def process(self, name):
        """The server, runner, gateway or supervisor, if it is running."""
        return Detached.recorded(self.home / f"stack/{name}.json").process()

    @contextmanager
    def second_gateway(self):
        """Yields the address of another replica."""
        env = os.environ | {
            "AUDITION_HOME": str(self.home),
            "PREFECT_API_URL": self.api.url_with_password,
        }
        with bind_loopback() as listener:
            command = [sys.executable, "-m", "audition.web", "--fd", str(listener.fileno())]
            with subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]) as replica:
                try:
                    yield "http://{}:{}".format(*listener.getsockname())
                finally:
                    replica.terminate()

    def policy(self, **values):
        return self.block("audition-policy", **values)

    @contextmanager
    def as_prefect_user(self):
        """For calls made with Prefect's own library."""
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: self.api.url_with_password}):
            yield

    def runs(self, name):
        return self.post("/flow_runs/filter", {"flow_runs": {"name": {"any_": [name]}}})

    def processes(self):
        return marked(OWNER_VARIABLE, str(self.home))

    def process_of(self, run_id):
        name = f"{FORK_NAME}{run_id[-8:]}"
        (process,) = [p for p in self.processes() if p.as_dict(["name"])["name"] == name]
        return process

    @property
    def registry(self):
        return Registry(Database.in_file(self.home / "registry.db"))

    def services(self, submission_id):
        """The processes of the services that the submission has now, or has ever had."""
        names = {each.name for each in self.registry.sharing.services_of(submission_id)}
        for entry in self.registry.journal.entries(submission_id):
            names.update(re.findall(r"(?:Started|Joined) the service (\S+)", entry.message))
        return [p for p in self.service_processes() if service_name_of(p) in names]

    def service_processes(self):
        """Each service's own process, without its children, such as a template's sandbox."""
        found = {each.pid: each for each in self.processes() if service_name_of(each)}
        return [each for each in found.values() if each.as_dict(["ppid"])["ppid"] not in found]

    def places_holding(self, secret):
        """Command lines, the submissions' logs, and the files of logs, specs and Prefect."""
        places = {p.pid: repr(p.as_dict(["cmdline"])).encode() for p in self.processes()}
        places |= {r.submission_id: repr(self.client.logs(r)).encode() for r in self.client.names()}
        for pattern in (
            "**/*.log",
            "services/**/*.json",
            "prefect/prefect.db*",
            "prefect/storage/*",
        ):
            with suppress(FileNotFoundError):
                places |= {f: f.read_bytes() for f in self.home.glob(pattern) if f.is_file()}
        return [place for place, content in places.items() if secret.encode() in content]

    def files(self):
        """Everything in the store and in scratch."""
        return {path for name in ("artifacts", "scratch") for path in (self.home / name).rglob("*")}
