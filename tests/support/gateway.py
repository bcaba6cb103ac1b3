"""The real gateway and registry, before scripted services and a Prefect that only takes notes."""

import uuid
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx
import pytest

from audition.base.errors import AuditionError, TransientError
from audition.base.home import Home
from audition.base.processes import bind_loopback
from audition.prefect_api import DELETED, PrefectApi, RunState
from audition.registry.slots import Moves
from audition.submission import Submission
from audition.web.app import create_app
from audition.web.gateway import Gateway
from audition.web.refusing import RefusingProtocol
from tests.support.scripted import ScriptedService, served
from tests.support.services import serve


class NotingPrefect(PrefectApi):
    def __init__(self):
        super().__init__("http://prefect.invalid/api")
        self.blocks, self.runs, self.secrets, self.is_down = {}, {}, {}, False
        self.states, self.flows, self.events = {}, {}, []
        self.documents = {}  # By run id and key.
        scheduled = {"paused": False, "schedules": [{"active": True}]}
        self.answers = {"/deployments/name/reconcile/reconcile": scheduled, "/flow_runs/filter": []}

    def call(self, method, path, body=None, timeout=30):
        self._answer()
        self.events += body if path == "/events" else []
        return self.answers.get(path)

    def block(self, slug, name="default"):
        self._answer()
        return self.blocks.get(slug, {})

    def start_run(self, flow, name, parameters, key=None):
        self._answer()
        self.runs[run_id := str(uuid.uuid4())] = (flow, name, parameters)
        if flow in self.flows:  # A test's stand-in for the flow, which returns the run's state.
            self.states[run_id] = self.flows[flow](run_id, **parameters)
        return run_id

    def run_state(self, run_id):
        self._answer()
        if run_id not in self.runs:
            return DELETED
        return RunState(self.states.get(run_id, "RUNNING"), "Under way.", self.runs[run_id][1])

    def cancel_run(self, run_id):
        self._answer()
        self.states[run_id] = "CANCELLED"

    def save_secret(self, name, value):
        self.secrets[name] = value

    def delete_secret(self, name):
        self.secrets.pop(name, None)

    def document(self, run_id, key):
        self._answer()
        return self.documents.get((run_id, key))

    def count_unfinished_runs(self, flow, name):
        ids = [run_id for run_id, run in self.runs.items() if run[:2] == (flow, name)]
        return sum(not self.run_state(run_id).is_final for run_id in ids)

    def _answer(self):
        if self.is_down:
            raise TransientError("prefect_unavailable", f"{self.url} is down.", "Start it.")


class Site(ExitStack):
    def __init__(self, registry, folder, fresh_seconds=0):
        super().__init__()
        self.registry, self.prefect, self.services = registry, NotingPrefect(), {}
        self._running = {}
        self._new_gateway = partial(
            Gateway, Home.locate(folder), registry, self.prefect, fresh_seconds
        )
        self._server = self.enter_context(ExitStack())
        self._start()

    def _start(self, *port):
        self.gateway = self._new_gateway()
        self.app = create_app(self.gateway)
        serving = served(self.app, bind_loopback(*port), RefusingProtocol)
        self.url = self._server.enter_context(serving)

    @contextmanager
    def stopped(self):
        """Stop the gateway. Afterwards a new one listens on its port."""
        self._server.close()
        yield
        self._start(httpx.URL(self.url).port)

    def key(self, name, role="developer"):
        return self.registry.keys.create(name, role).key

    def caller(self, name=None, role="developer"):
        """With a new key, or with none."""
        headers = {"Authorization": f"Bearer {self.key(name, role)}"} if name else {}
        # verify=False only skips loading the certificates, which takes longer than most tests.
        options = {"trust_env": False, "timeout": 120, "verify": False}
        return self.enter_context(httpx.Client(base_url=self.url, headers=headers, **options))

    def deploy(self, name, say=None, developer="dev-1", alias=None, **fields):
        submission = Submission(model_repo=f"o/{name}", **fields)
        ticket = self.registry.submissions.register(submission, actor=developer, remote=True)
        self.registry.artifacts.reference(ticket, {}, alias=alias)
        service = ScriptedService(ticket.submission_id, say or (lambda _: f" I am {name}."))
        self._running[ticket.submission_id] = running = self.enter_context(ExitStack())
        endpoint = running.enter_context(service.serving())
        serve(self.registry, ticket, endpoint=endpoint)
        self.services[ticket.submission_id] = service
        return ticket.submission_id

    def kill(self, submission_id):
        """Stop its service, of which the registry learns nothing."""
        self._running[submission_id].close()

    def park(self, submission_id):
        name = self.registry.records.get(submission_id).service.id
        self.registry.slots.rearrange(lambda _: Moves({name: ""}, {}))

    def wake_if_wanted(self):
        """Do what the `parking` flow and the watch would. The scripted services never stopped."""
        wanted = {each.name: "" for each in self.registry.services.all() if each.wanted_at}
        self.registry.slots.rearrange(lambda _: Moves({}, wanted))
        for name in wanted:
            self.registry.services.note_ready(self.registry.services.get(name).id)

    def score(self, submission_id, topic, score):
        lease = self.registry.follow_ups.begin(submission_id, "evaluate", str(uuid.uuid4()))
        self.registry.results.save(lease, "scores", score, key=topic)

    def limit(self, **values):
        self.prefect.blocks["audition-gateway"] = values


def refusal(response):
    return response.status_code, response.json().get("error", {}).get("code")


def code_of(call, *arguments, **options):
    with pytest.raises(AuditionError) as raised:
        call(*arguments, **options)
    return raised.value.code
