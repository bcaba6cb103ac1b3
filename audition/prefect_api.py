"""The one place that starts and reads runs, and reads blocks, from outside a flow.

It speaks plain HTTP, because importing Prefect takes seconds and fixes its settings for the whole
process, which may be a notebook with other plans for them.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from audition.base.errors import TransientError
from audition.inputs.block_values import block_settings
from audition.prefect_http import PrefectConnection

T = TypeVar("T", bound=BaseModel)

_FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass(frozen=True)
class RunState:
    """A flow run's state. The final types are COMPLETED, FAILED, CRASHED and CANCELLED."""

    type: str
    message: str
    run_name: str | None = None
    name: str | None = None
    """Prefect's finer name for it, such as AwaitingConcurrencySlot."""

    @property
    def is_final(self) -> bool:
        return self.type in _FINAL

    def require_completed(self, what: str, fix: str) -> None:
        """Raise unless the run completed. `what` names it, as in "The teardown of my-model_v1"."""
        if self.type != "COMPLETED":
            raise TransientError("run_failed", f"{what} ended as {self.type}. {self.message}", fix)


DELETED = RunState("CRASHED", "The flow run was deleted.")


class PrefectApi(PrefectConnection):
    @property
    def url_with_password(self) -> str:
        """For the owner's PREFECT_API_URL: all that Prefect's library needs to be let in."""
        return self.url.replace("://", f"://{self.own_auth}@") if self.own_auth else self.url

    def is_healthy(self) -> bool:
        try:
            return self.call("GET", "/health", timeout=3) is True
        except TransientError:
            return False

    def deployment(self, flow: str) -> Any:
        """The deployment that has its flow's name, or None."""
        return self.call("GET", f"/deployments/name/{flow}/{flow}")

    def work_pool(self, flow: str = "deploy") -> str | None:
        """The work pool that runs the flow, or None if this machine's runner does."""
        return (self.deployment(flow) or {}).get("work_pool_name")

    def runs_on_kubernetes(self) -> bool:
        pool = self.work_pool()
        described = self.call("GET", f"/work_pools/{quote(pool)}") if pool else None
        return described is not None and described["type"] == "kubernetes"

    def start_run(
        self, flow: str, name: str, parameters: Mapping[str, Any], key: str | None = None
    ) -> str:
        """Start a run of the flow, and return its id. The same `key` gets the same run."""
        if not (deployment := self.deployment(flow)):
            raise self.unavailable(f"it has no deployment {flow}/{flow}")
        body = {"name": name, "parameters": parameters, "idempotency_key": key or str(uuid.uuid4())}
        return str(
            self.call("POST", f"/deployments/{deployment['id']}/create_flow_run", body)["id"]
        )

    def run_state(self, run_id: str) -> RunState:
        if not (run := self.call("GET", f"/flow_runs/{run_id}")):
            return DELETED
        state = run["state"]
        return RunState(state["type"], state.get("message") or "", run["name"], state.get("name"))

    def recent_runs(self, flow: str, name: str | None = None) -> dict[str, str]:
        """The names of the flow's latest runs by their ids, newest first."""
        query = {"flows": {"name": {"any_": [flow]}}, "sort": "EXPECTED_START_TIME_DESC"}
        if name:
            query["flow_runs"] = {"name": {"any_": [name]}}
        return {run["id"]: run["name"] for run in self.call("POST", "/flow_runs/filter", query)}

    def count_unfinished_runs(self, flow: str, name: str) -> int:
        """Count the flow's runs of this name that are waiting or at work."""
        runs = {"name": {"any_": [name]}, "state": {"type": {"not_any_": list(_FINAL)}}}
        query = {"flows": {"name": {"any_": [flow]}}, "flow_runs": runs}
        return int(self.call("POST", "/flow_runs/count", query))

    def log_entries(self, run_id: str, start: int) -> Iterator[dict[str, Any]]:
        """The run's log, from the entry at index `start` on."""
        query = {"logs": {"flow_run_id": {"any_": [run_id]}}, "sort": "TIMESTAMP_ASC"}
        while page := self.call("POST", "/logs/filter", query | {"offset": start}):
            yield from page
            start += len(page)

    def cancel_run(self, run_id: str) -> None:
        """Tell a run to stop. One that has not started ends at once, and runs no hook."""
        if not self.run_state(run_id).is_final:
            self.call("POST", f"/flow_runs/{run_id}/set_state", {"state": {"type": "CANCELLING"}})

    def crash_active_runs(self, deployment_ids: list[str], message: str) -> None:
        """Mark the deployments' active runs as crashed, which frees their concurrency slots."""
        crashed = {"state": {"type": "CRASHED", "message": message}, "force": True}
        active = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
        wanted = {"deployment_id": {"any_": deployment_ids}, "state": active}
        for run in self.call("POST", "/flow_runs/filter", {"flow_runs": wanted}):
            self.call("POST", f"/flow_runs/{run['id']}/set_state", crashed)

    def document(self, run_id: str, key: str) -> str | None:
        """The JSON that a run has published as an artifact."""
        wanted = {"flow_run_id": {"any_": [run_id]}, "key": {"any_": [key]}}
        query = {"artifacts": wanted, "sort": "CREATED_DESC", "limit": 1}
        found = self.call("POST", "/artifacts/filter", query)
        return str(found[0]["data"]) if found else None

    def require_document(self, run_id: str, flow: str, ended: RunState) -> str:
        if (document := self.document(run_id, flow)) is None:
            raise TransientError(
                "run_failed",
                f"The {flow} run ended as {ended.type}. {ended.message}",
                "Mend what it names, then run it again.",
            )
        return document

    def block(self, slug: str, name: str = "default") -> dict[str, Any]:
        """A block's values, which are empty if it is not saved."""
        path = f"/block_types/slug/{slug}/block_documents/name/{name}?include_secrets=true"
        return dict((self.call("GET", path) or {}).get("data", {}))

    def save_secret(self, name: str, value: str) -> None:
        """Create or overwrite a Secret block."""
        for _ in range(2):  # Another caller may create it between the look and the write.
            with suppress(TransientError):  # Its message may quote the request.
                return self._save_block("secret", name, {"value": value})
        raise self.unavailable(f"it did not save the Secret block {name}")

    def delete_secret(self, name: str) -> None:
        if saved := self.call("GET", f"/block_types/slug/secret/block_documents/name/{name}"):
            self.call("DELETE", f"/block_documents/{saved['id']}")

    def _save_block(self, slug: str, name: str, data: Mapping[str, Any]) -> None:
        if saved := self.call("GET", f"/block_types/slug/{slug}/block_documents/name/{name}"):
            self.call("PATCH", f"/block_documents/{saved['id']}", {"data": data})
            return
        kind = self.call("GET", f"/block_types/slug/{slug}")
        if not kind:
            raise self.unavailable(f"it has no block type {slug}")
        query = {"block_schemas": {"block_type_id": {"any_": [kind["id"]]}}, "limit": 1}
        schemas = self.call("POST", "/block_schemas/filter", query)
        if not schemas:
            raise self.unavailable(f"it has no schema for the block type {slug}")
        ids = {"block_type_id": kind["id"], "block_schema_id": schemas[0]["id"]}
        self.call("POST", "/block_documents/", {"name": name, "data": data, **ids})

    def settings(self, kind: type[T], slug: str) -> T:
        """The default block of a type, or the built-in defaults."""
        return block_settings(kind, slug, self.block(slug))


def is_on_schedule(deployment: Any) -> bool:
    """Whether Prefect starts this deployment by itself."""
    if not deployment or deployment["paused"]:
        return False
    return any(each["active"] for each in deployment["schedules"])
