"""The verb that checks an installation: here, and by a flow run from where flows run."""

from collections.abc import Callable, Iterator

from audition.base.declarations import declarations
from audition.base.errors import AuditionError, PlatformError, TransientError
from audition.base.polling import answers
from audition.embedded.control import Stack
from audition.operations.context import Context
from audition.operations.waiting import Waiter
from audition.prefect_api import PrefectApi
from audition.records.upkeep import Diagnosis, Finding
from audition.registry import Registry

_SECONDS = 180


def doctor(context: Context) -> Diagnosis:
    """Check each configured service. Nothing is started but a run of the `doctor` flow."""
    return Diagnosis.of(list(_findings(context)))


def _findings(context: Context) -> Iterator[Finding]:
    yield _checked("registry", lambda: _registry(context.registry))
    server, api = _checked("Prefect", lambda: _server(context.stack)), context.stack.api()
    yield server
    if not (server.ok and api):
        return
    yield _checked("deployments", lambda: _deployments(api))
    if url := context.gateway_url:
        yield _checked("gateway", lambda: _gateway(url))
    try:
        yield from _from_a_run(context, api)
    except AuditionError as error:
        yield Finding.of("flow runs", error)


def _checked(part: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(part=part, ok=True, message=check())
    except AuditionError as error:
        return Finding.of(part, error)


def _registry(registry: Registry) -> str:
    database = registry.database
    if database.is_file and database.revision() is None:
        return f"{database.url} will be created by the first deploy."
    database.prepare()
    return f"{database.url} is at this release's revision."


def _server(stack: Stack) -> str:
    if not (api := stack.api()):
        raise TransientError(
            "prefect_unavailable",
            "No server is running, so nothing that is set in its blocks can be checked.",
            "Run `audition up`, or set PREFECT_API_URL.",
        )
    api.deployment("deploy")  # Unlike its health, this takes the password.
    stack.refuse_the_wrong_registry()
    return f"{api.url} answers."


def _deployments(api: PrefectApi) -> str:
    faults = []
    for declared in declarations()["deployments"]:
        name, flow = declared["name"], declared["name"].removesuffix("-reward")
        if not (found := api.call("GET", f"/deployments/name/{flow}/{name}")):
            faults.append(f"{name} is missing")
        elif declared.get("schedules") and (
            found["paused"] or not any(each["active"] for each in found["schedules"])
        ):
            faults.append(f"{name} is not on a schedule")
        elif (pool := found["work_pool_name"]) and found["status"] != "READY":
            faults.append(f"the pool {pool} has no worker")
    if faults:
        raise PlatformError(
            "setup_failed",
            f"{'; '.join(dict.fromkeys(faults)).capitalize()}.",
            "Resume a schedule in the Prefect UI. For the rest, run `audition down` and `audition "
            "up`; on Kubernetes, restart the Deployment audition-workers and read its log.",
        )
    return "All are there, with their schedules."


def _gateway(url: str) -> str:
    if not answers(f"{url}/ready"):
        message = f"The gateway at {url} is not ready."
        raise TransientError("gateway_unavailable", message, "Read stack/gateway.log in the home.")
    return f"{url} is ready."


def _from_a_run(context: Context, api: PrefectApi) -> Iterator[Finding]:
    run_id = api.start_run("doctor", "on request", {})
    try:
        state = Waiter(context, _SECONDS).until_run_ends(run_id)
    except (TimeoutError, TransientError) as error:
        api.cancel_run(run_id)
        if isinstance(error, TransientError):
            raise
        raise TransientError(
            "run_failed",
            f"A flow run has not finished in {_SECONDS} s.",
            f"Read the log of the run {run_id} in the Prefect UI, and check the workers.",
        ) from None
    document = api.require_document(run_id, "doctor", state)
    yield Finding(part="flow runs", ok=True, message="One was started, and has finished.")
    yield from Diagnosis.model_validate_json(document).checks
