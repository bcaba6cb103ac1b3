"""The verb that says whether all is well. Unlike `doctor`, it starts nothing and writes nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from audition.base.errors import AuditionError, PlatformError, Problem, TransientError, explain
from audition.base.processes import is_in_a_pod
from audition.base.redaction import redact
from audition.embedded.faults import process_findings
from audition.operations.context import Context
from audition.operations.saved_blocks import SavedBlocks
from audition.prefect_api import PrefectApi, is_on_schedule
from audition.reconciling.health import ask_briefly, require_folder_store, require_space
from audition.reconciling.parking import refuse_if_shut_out
from audition.reconciling.service_faults import runtime_fault
from audition.records import Record, Status
from audition.records.status import InstallationStatus
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.runtime.protocol import not_started
from audition.storage.folder import folder_of

_PROBE_SECONDS = 5
_UNSETTLED = (Status.PENDING, Status.FAILED)


@dataclass
class _Notes:
    problems: list[Problem] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Note what goes wrong inside, and go on with the next check."""
        try:
            yield
        except (AuditionError, OSError) as error:
            self.problems += [each for each in explain(error).problems if each not in self.problems]


def status(context: Context) -> InstallationStatus:
    """Say whether all is well: what is running and stored, and each problem with its fix."""
    notes, registry = _Notes(), context.registry
    counts, stored_bytes, deployed, on_cluster = dict[str, int](), 0, list[Record](), False
    with notes.checking():
        if context.has_registry():
            counts, stored_bytes = registry.records.counts(), registry.artifacts.stored_bytes()
            deployed = registry.records.find(status=Status.DEPLOYED)
            notes.problems += filter(None, map(_lost, registry.records.find(status=Status.FAILED)))
            for record in (*deployed, *registry.records.find(status=Status.PENDING)):
                with notes.checking():
                    refuse_if_shut_out(registry, record)
            on_cluster = registry.facts.get("namespace") is not None
    for found in process_findings(context.stack.processes):
        if not found.ok:
            notes.problems.append(Problem(found.code or "", found.message, found.fix or ""))
    is_away = any(each.code == "prefect_unavailable" for each in notes.problems)
    api = None if is_away else _answering_api(context, notes)
    if api:
        with notes.checking():
            _check_flows(api)
    if on_cluster and not is_in_a_pod():
        notes.not_checked.append("The services, which answer only in the cluster. Ask its gateway.")
    else:
        _check_services(context, deployed, notes)
    if not on_cluster:
        _check_storage(context, api, notes)
    elif api:
        notes.not_checked.append("The cluster's disks.")
        with notes.checking():
            _check_last_reconcile(api)
    return InstallationStatus(
        ok=not notes.problems,
        prefect_url=context.prefect_url and redact(context.prefect_url),
        gateway_url=context.gateway_url,
        submissions={each.value: counts.get(each, 0) for each in Status},
        parked=sum(bool(each.service and each.service.state == "parked") for each in deployed),
        stored_bytes=stored_bytes,
        problems=notes.problems,
        not_checked=notes.not_checked,
    )


def _lost(record: Record) -> Problem | None:
    """Return a problem if this failed model was serving, and nobody meant it to stop."""
    settled = [each.status for each in record.history if each.status not in _UNSETTLED]
    if settled[-1:] != [Status.DEPLOYED] or not record.error or record.error.code == "cancelled":
        return None
    name = record.submission_id
    message = f"{name} was deployed, and has failed. {record.error.message}"
    return Problem(record.error.code, message, f"{record.error.fix} Or `audition teardown {name}`.")


def _answering_api(context: Context, notes: _Notes) -> PrefectApi | None:
    with notes.checking():
        if api := context.stack.api():
            api.call("GET", "/health", timeout=_PROBE_SECONDS)
            context.stack.refuse_the_wrong_registry()
            return api
        if not context.stack.processes.server.wanted:  # Otherwise it is named as dead already.
            raise TransientError(
                "stack_stopped",
                f"The stack of {context.home.root} is not running.",
                "Run `audition up`, or set PREFECT_API_URL to the installation's server.",
            )
    return None


def _check_flows(api: PrefectApi) -> None:
    found = {flow: api.deployment(flow) or {} for flow in ("reconcile", "convert")}
    for deployment in found.values():
        if (pool := deployment.get("work_pool_name")) and deployment["status"] != "READY":
            raise PlatformError(
                "setup_failed",
                f"The pool {pool} has no worker, so its runs cannot start.",
                "On Kubernetes, restart the Deployment audition-workers and read its log.",
            )
    if not is_on_schedule(found["reconcile"]):
        raise PlatformError(
            "setup_failed",
            "`reconcile` is not on a schedule, so nothing is repaired or cleared away.",
            "Resume its deployment in the Prefect UI.",
        )


def _check_last_reconcile(api: PrefectApi) -> None:
    """On a cluster only the flows reach the store, and each `reconcile` lists it."""
    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}}
    query = {"flows": {"name": {"any_": ["reconcile"]}}, "flow_runs": ended}
    for run in api.call("POST", "/flow_runs/filter", query | {"sort": "END_TIME_DESC", "limit": 1}):
        if run["state"]["type"] == "FAILED":
            raise TransientError(
                "run_failed",
                f"The last `reconcile` failed. {run['state']['message']}",
                "Mend what it names, then run `audition reconcile`.",
            )


def _check_services(context: Context, deployed: list[Record], notes: _Notes) -> None:
    runtime = LocalRuntime(context.home)
    known = {each.name: each for each in context.registry.services.all()} if deployed else {}

    def require_running(record: Record) -> None:
        name = record.submission_id
        if record.endpoint and not record.is_asleep:
            with ServiceCaller(record.endpoint, name) as caller:
                if caller.is_ready(_PROBE_SECONDS):
                    return
        service = known.get(record.service.id) if record.service else None
        fault = None if service else not_started()
        if service and not record.placement:
            fault = runtime_fault(service, runtime)
        if record.is_asleep and not fault:
            return
        if not fault:
            raise TransientError(
                "service_unreachable",
                f"{name} is deployed, and its service does not answer.",
                f"If that lasts, run `audition redeploy {name}`.",
            )
        code, cause, fix = fault.failure.code, fault.failure.message, fault.failure.fix
        if code == "service_died" and context.stack.processes.supervisor.alive:
            fix = "Wait a minute for it to come back. If it happens often, check the free memory."
        raise TransientError(code, f"{name} is deployed, and not running. {cause}", fix)

    with ThreadPoolExecutor(16) as pool:
        for probe in [pool.submit(require_running, record) for record in deployed]:
            with notes.checking():
                probe.result()


def _check_storage(context: Context, api: PrefectApi | None, notes: _Notes) -> None:
    folders = [context.home.root]
    if api:
        blocks = SavedBlocks(context.home, api)
        with notes.checking():
            folders.append(blocks.scratch())
            store = blocks.store()
            if store.root_uri.startswith("file:"):
                folders.append(root := folder_of(store.root_uri))
                stored = context.registry.artifacts.uris() if context.has_registry() else []
                require_folder_store(root, stored)
            else:
                ask_briefly(store, lambda: store.sizes("status/probe"))
    else:
        notes.not_checked.append("The store and scratch space, whose settings are in Prefect.")
    with notes.checking():
        require_space(folders)
