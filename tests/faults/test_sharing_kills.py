"""SIGKILL while two deploys race for one service, as it parks and wakes, and as its users go."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from audition.base.processes import flow_run_of
from audition.operations import stopping
from audition.reconciling.world import UNFINISHED
from audition.serving.spec import Variants
from tests.support.stack import eventually, service_name_of

pytestmark = [pytest.mark.faults, pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]

QUICK = {"quantization": "none", "max_output_tokens": 4}
STARTING = ["reserve_gpus", "render_service", "create_service", "wait_until_ready", "stress_check"]
LOCAL = "audition-local-services"


class Round:
    def __init__(self, stack, rng, record_kill):
        self.stack, self.client, self.registry = stack, stack.client, stack.registry
        self.rng, self.record_kill, self.names = rng, record_kill, []

    def service(self):
        """The one service of the round's submissions, if they have any."""
        found = {s.name: s for name in self.names for s in self.registry.sharing.services_of(name)}
        assert len(found) <= 1
        return next(iter(found.values()), None)

    def draw_kill(self, longest, *others):
        """Mostly the run itself. Another victim costs many seconds to start again."""
        weights = [8, *[1] * len(others)]
        return self.rng.choices(["flow", *others], weights)[0], self.rng.uniform(0, longest)

    def kill(self, drawn, during, has_come, run_id=None):
        """Kill the run with this id, or with none every run, a moment after `has_come`."""
        victim, delay = drawn
        runs = []

        def is_time():
            # Looking for them takes longer than some of the moments last.
            if not runs:
                own = (run_id[-8:],) if run_id else None
                found = {p: flow_run_of(p) for p in self.stack.processes()}
                runs.extend(p for p, run in found.items() if run and (not own or run in own))
            return has_come()

        eventually(is_time, 300, pause=0.02)
        time.sleep(delay)
        victims = {
            "flow": lambda: runs,
            "service": lambda: self.stack.services(self.names[0]),
            "runner": lambda: [*runs, self.stack.process("runner")],
        }[victim]()
        killed = False
        for process in filter(None, victims):
            with suppress(psutil.NoSuchProcess):
                killed |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        print(f"{victim} {delay:.3f} s into {during}: {'killed' if killed else 'already gone'}")
        if killed:
            self.record_kill(during, victim)

    def race(self, repo):
        records = [self.client.deploy(repo, temperature=each, **QUICK) for each in (0.5, 1)]
        self.names = [record.submission_id for record in records]

        def kill(record, stage, drawn):
            def has_come():
                now = self.registry.records.get(record.submission_id)
                return now.status != "pending" or stage in {each.name for each in now.stages}

            self.kill(drawn, "a race", has_come, record.flow_run_id)

        stages = [self.rng.choice(STARTING) for _ in records]
        with ThreadPoolExecutor() as pool:
            draws = [self.draw_kill(0.1, "service", "runner") for _ in records]
            list(pool.map(kill, records, stages, draws))
        self.settle()
        for name in self.names:
            if self.client.show(name).status == "failed":
                assert self.client.wait(self.client.redeploy(name)).status == "deployed"
        self.assert_truthful()

    def park(self):
        self.stack.set_block(LOCAL, idle_minutes=0.001)
        self.kill(self.draw_kill(0.15, "service"), "parking", lambda: not self.service().is_active)
        self.stack.set_block(LOCAL, idle_minutes=60)
        self.settle()
        assert self.service().state == "stopped"
        self.assert_truthful()

    def wake(self):
        self.registry.services.want(self.service().name)
        self.kill(self.draw_kill(0.15, "service"), "waking", lambda: self.service().is_active)
        self.settle()
        assert self.service().state == "running"
        self.assert_truthful()

    def leave(self, name, during):
        verb = self.rng.choice([stopping.deactivate, stopping.teardown])
        run_id = self.client._call(verb, name).flow_run_id

        def has_come():
            return self.registry.records.get(name).status != "deployed"

        self.kill(self.draw_kill(0.15, "runner"), during, has_come, run_id)
        self.settle()
        assert self.client.show(name).status in ("inactive", "torndown")
        self.assert_truthful()

    def settle(self):
        """Wait for the supervisor and `reconcile`, with no other help."""

        def is_at_rest():
            outcome, service = self.client.reconcile(), self.service()
            runs = [run for name in self.names for run in self.stack.runs(name)]
            statuses = {self.client.show(name).status for name in self.names}
            return not (
                outcome.actions
                or outcome.failed
                or any(run["state_type"] in UNFINISHED for run in runs)
                or statuses & {"pending", "tearing_down"}
                or (service and service.state not in ("running", "stopped"))
            )

        def is_nothing_at_work():
            service = self.service()
            is_loading = service and service.state == "starting" and self.processes()
            return not (is_loading or any(map(flow_run_of, self.stack.processes())))

        eventually(lambda: eventually(is_nothing_at_work, 400, pause=0.5) and is_at_rest(), 400)

    def processes(self):
        stem = self.names[0].rpartition("_")[0]
        return [
            p for p in self.stack.service_processes() if (service_name_of(p) or "").startswith(stem)
        ]

    def assert_truthful(self):
        records, service = list(map(self.client.show, self.names)), self.service()
        deployed = [each for each in records if each.status == "deployed"]
        assert [r.submission_id for r in deployed] == sorted(
            each.submission_id for each in (service.references if service else ())
        )
        served = deployed if service and service.is_active else []
        for record in served:
            eventually(lambda r=record: self.answers(r))
            assert self.client.chat(record, "Hello").candidates
        assert len(self.processes()) == bool(served)
        assert len(list(self.stack.home.glob("services/*/*"))) == bool(served)
        lists = [
            Variants.model_validate_json((folder / "variants.json").read_bytes()).variants
            for folder in self.stack.home.glob("artifacts/variants/*")
        ]
        listed = sorted(variant.submission_id for each in lists for variant in each)
        assert listed == [record.submission_id for record in served]

    def answers(self, record):
        with suppress(httpx.HTTPError):
            return httpx.get(f"{record.endpoint}/ready", trust_env=False).is_success


@pytest.mark.long
def test_a_kill_leaves_no_orphan_and_no_service_gone_that_is_needed(
    stack, publish, round_, pytestconfig, record_property
):
    rng = random.Random(f"{pytestconfig.getoption('fault_seed')} sharing {round_}")
    this = Round(stack, rng, lambda *kill: record_property("kill", (*kill, "at rest")))
    publish(repo := f"share/n{round_}")
    with stack.block(LOCAL, idle_minutes=60), stack.block("audition-reconcile", max_restarts=9):
        this.race(repo)
        this.park()
        this.wake()
        first, last = rng.sample(this.names, 2)
        this.leave(first, "a leaving")
        this.leave(last, "the last leaving")
