"""Starts a fine-tune, and follows it through its flow run's log and artifacts."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from audition.base.errors import PermanentError, RefusedError, TransientError
from audition.embedded.control import Stack
from audition.operations.waiting import Waiter
from audition.prefect_api import PrefectApi, RunState
from audition.records.finetune import OUTCOME_ARTIFACT, PROGRESS_LOGGER, Finetuned
from audition.registry import Registry
from audition.registry.submissions import caller
from audition.training.reading import FinetuneSource, read_finetune, refuse_without_extra

FLOW = "finetune"

_PAGE = 200
_PAUSE_SECONDS = 0.8


def start_finetune(
    stack: Stack, source: FinetuneSource, follow_ups: bool, resume: str | None
) -> str:
    finetune, api = read_finetune(source), stack.api()
    # A work pool's pods have libraries of their own.
    if not (api and api.is_healthy() and (api.deployment(FLOW) or {}).get("work_pool_name")):
        refuse_without_extra()
    parameters = {
        "settings": finetune.model_dump(mode="json"),
        "follow_ups": follow_ups,
        "resume": resume,
        "actor": caller(),
    }
    return stack.start().start_run(FLOW, Path(finetune.base_model).name or FLOW, parameters)


def cancel_finetune(stack: Stack, name: str) -> str:
    """By its name or its flow run's id. Returns the latter."""
    api, query = (
        stack.start(),
        {"flows": {"name": {"any_": [FLOW]}}, "sort": "EXPECTED_START_TIME_DESC"},
    )
    for run in api.call("POST", "/flow_runs/filter", query):
        if name in (run["id"], run["name"]):
            api.cancel_run(run["id"])
            return str(run["id"])
    raise RefusedError(
        "wrong_status",
        f"No recent fine-tune is named {name!r:.80}.",
        "Give the `name` or the `flow run` that it printed.",
    )


def follow_finetune(
    stack: Stack, registry: Registry, run_id: str, on_line: Callable[[str], None] | None
) -> Finetuned:
    api = stack.api() or stack.start()
    log = _Log(api, run_id, on_line)

    def meanwhile() -> None:
        log.pass_on()
        time.sleep(_PAUSE_SECONDS)

    state = Waiter(stack, registry, None).until_finished(FLOW, run_id, meanwhile)
    log.pass_on()
    if document := api.document(run_id, OUTCOME_ARTIFACT):
        return Finetuned.model_validate_json(document)
    return Finetuned(flow_run_id=run_id, name=state.run_name, error=_unexplained(state).failure)


class _Log:
    def __init__(self, api: PrefectApi, run_id: str, on_line: Callable[[str], None] | None) -> None:
        self._api, self._on_line, self._read = api, on_line, 0
        self._query = {"logs": {"flow_run_id": {"any_": [run_id]}}, "sort": "TIMESTAMP_ASC"}

    def pass_on(self) -> None:
        with suppress(TransientError):  # The waiter judges an outage.
            while self._on_line:
                page = self._query | {"offset": self._read, "limit": _PAGE}
                entries = self._api.call("POST", "/logs/filter", page)
                self._read += len(entries)
                for entry in entries:
                    if entry["name"].endswith(f".{PROGRESS_LOGGER}"):
                        self._on_line(entry["message"])
                if len(entries) < _PAGE:
                    return


def _unexplained(state: RunState) -> PermanentError | TransientError:
    message = f"The finetune run ended as {state.type}. {state.message}"
    resume = f"carry on from any checkpoint with `--resume {state.run_name}`"
    if state.type == "CANCELLED":
        return PermanentError("cancelled", message, f"Start again, or {resume}.")
    return TransientError("run_crashed", message, f"Read its log in the Prefect UI, then {resume}.")
