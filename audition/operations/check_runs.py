"""The verbs that start and read a run of `check`, which reads a key holder's repos for them."""

import json
import secrets
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from audition.base.errors import RefusedError, TransientError
from audition.base.naming import CHECK_TOKEN_PREFIX
from audition.operations import submitters
from audition.operations.context import Actor, Context
from audition.operations.runs import RunId
from audition.prefect_api import PrefectApi, RunState
from audition.reconciling.endings import run_failure
from audition.records import CheckReport
from audition.records.checks import VERDICT_ARTIFACT, CheckProgress, CheckVerdict, StartedCheck
from audition.submission import Submission
from audition.submission.sweeps import combinations

FLOW = "check"
MAX_CHECKS_AT_ONCE = 3

# A run is named after its starter. No other flow's run has a name that starts so.
_RUN_NAME = "check by "
# Prefect takes 512 KiB of parameters.
_MAX_PARAMETER_BYTES = 500_000
_starting: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def start_check(
    context: Context,
    submission: Submission,
    vary: Annotated[
        dict[Annotated[str, Field(max_length=200)], list[Any]] | None,
        Field(description="As for a sweep. Each combination is checked."),
    ] = None,
    hub_token: Annotated[
        submitters.HubToken,
        Field(
            description="For private repos. It is kept only until the check ends.",
            json_schema_extra=submitters.AS_PASSWORD,
        ),
    ] = None,
) -> StartedCheck:
    """Start a deploy's preflight alone. It registers nothing, and downloads no weights."""
    actor = context.actor
    varied = combinations(submission, vary, hub_only=True).values() if vary else ()
    for each in (submission, *varied):
        submitters.refuse_anothers_rights(actor, each)
    token = None if hub_token is None else submitters.checked_token(hub_token)
    block = token and f"{CHECK_TOKEN_PREFIX}{secrets.token_hex(16)}"
    # As text, since Prefect reads some mappings in parameters as references or templates.
    parameters = {
        "submission": submission.model_dump_json(),
        "vary": json.dumps(vary or {}),
        "token_block": block,
    }
    if len(json.dumps(parameters)) > _MAX_PARAMETER_BYTES:
        raise RefusedError(
            "request_too_large",
            f"As JSON, the settings to check come to over {_MAX_PARAMETER_BYTES:,} bytes.",
            "Shorten the templates, or check fewer combinations at once.",
        )
    api, name = context.stack.start(), _RUN_NAME + actor.name
    with _starting[name]:
        if api.count_unfinished_runs(FLOW, name) >= MAX_CHECKS_AT_ONCE:
            raise RefusedError(
                "too_many_checks",
                f"{actor.name} has {MAX_CHECKS_AT_ONCE} checks under way, which is the most.",
                "Wait for one to end, then check again.",
            )
        try:
            if block and token:
                api.save_secret(block, token)
            return StartedCheck(check_id=api.start_run(FLOW, name, parameters))
        except TransientError:
            if block:
                with suppress(TransientError):  # A later check clears it away.
                    api.delete_secret(block)
            raise


def check_progress(context: Context, check_id: RunId) -> CheckProgress:
    """Get a check's state, and its report once it is `done`."""
    api = context.running_api()
    state = own_check(api, context.actor, check_id)
    if not state.is_final:
        return CheckProgress(state="running")
    if document := api.document(check_id, VERDICT_ARTIFACT):
        verdict = CheckVerdict.model_validate_json(document)
    else:
        failure = run_failure(state.type, state.message, "check it again")
        verdict = CheckVerdict(report=CheckReport.of_problems(failure.problems))
    report = verdict.report
    try:
        submitters.refuse_unless_quota_has_room(context, verdict.submissions)
    except RefusedError as error:
        report = report.with_problems([*report.problems, *error.problems])
    return CheckProgress(state="done", report=report)


def own_check(api: PrefectApi, actor: Actor, check_id: str) -> RunState:
    """Get the state of a check's run. Another developer's is refused as if it did not exist."""
    state = api.run_state(check_id)
    name = state.run_name or ""
    if name == _RUN_NAME + actor.name or (actor.is_admin and name.startswith(_RUN_NAME)):
        return state
    raise RefusedError("check_not_found", f"There is no check {check_id}.", "Start a new check.")
