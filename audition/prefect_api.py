"""The one place that starts and reads runs, and reads blocks, from outside a flow.

It speaks plain HTTP, because importing Prefect takes seconds and fixes its settings for the whole
process, which may be a notebook with other plans for them.
"""

import base64
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel
from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from audition.base.errors import TransientError, summary
from audition.base.processes import LOOPBACK
from audition.inputs.block_values import block_settings

T = TypeVar("T", bound=BaseModel)

_FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
# On SQLite, Prefect answers 503 at once to a write that meets another. Each try is a new chance,
# so many short waits do better than a few long ones.
_BUSY = (429, 502, 503)
_FIX = (
    "If PREFECT_API_URL is set, check that it ends in /api and that its server has started. "
    "Otherwise, run `audition up`."
)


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


class PrefectApi:
    def __init__(self, url: str, own_auth: str | None = None) -> None:
        """`own_auth` is the embedded server's `user:password`. Another's is in the environment."""
        self.url, self.own_auth = url.rstrip("/"), own_auth
        self._headers: dict[str, str] = {}
        if auth := own_auth or os.environ.get("PREFECT_API_AUTH_STRING"):
            self._headers["Authorization"] = f"Basic {base64.b64encode(auth.encode()).decode()}"
        elif key := os.environ.get("PREFECT_API_KEY"):
            self._headers["Authorization"] = f"Bearer {key}"

    @property
    def url_with_password(self) -> str:
        """For the owner's PREFECT_API_URL: all that Prefect's library needs to be let in."""
        return self.url.replace("://", f"://{self.own_auth}@") if self.own_auth else self.url

    def is_healthy(self) -> bool:
        try:
            return self.call("GET", "/health", timeout=3) is not None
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
            raise self._unavailable(f"it has no deployment {flow}/{flow}")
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
        for run in self._runs(deployment_ids, ["PENDING", "RUNNING", "CANCELLING"]):
            self.call("POST", f"/flow_runs/{run['id']}/set_state", crashed)

    def drop_missed_runs(self, deployment_ids: list[str]) -> None:
        """Delete the overdue runs of the deployments' schedules, which would all start at once."""
        overdue = {"before_": datetime.now(UTC).isoformat()}
        for run in self._runs(deployment_ids, ["SCHEDULED"], expected_start_time=overdue):
            if run["auto_scheduled"]:
                self.call("DELETE", f"/flow_runs/{run['id']}")

    def _runs(self, deployment_ids: list[str], states: list[str], **filters: Any) -> Any:
        wanted = {"deployment_id": {"any_": deployment_ids}, "state": {"type": {"any_": states}}}
        return self.call("POST", "/flow_runs/filter", {"flow_runs": wanted | filters})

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
        raise self._unavailable(f"it did not save the Secret block {name}")

    def _save_block(self, slug: str, name: str, data: Mapping[str, Any]) -> None:
        if saved := self.call("GET", f"/block_types/slug/{slug}/block_documents/name/{name}"):
            self.call("PATCH", f"/block_documents/{saved['id']}", {"data": data})
            return
        kind = self.call("GET", f"/block_types/slug/{slug}")
        if not kind:
            raise self._unavailable(f"it has no block type {slug}")
        query = {"block_schemas": {"block_type_id": {"any_": [kind["id"]]}}, "limit": 1}
        schemas = self.call("POST", "/block_schemas/filter", query)
        if not schemas:
            raise self._unavailable(f"it has no schema for the block type {slug}")
        ids = {"block_type_id": kind["id"], "block_schema_id": schemas[0]["id"]}
        self.call("POST", "/block_documents/", {"name": name, "data": data, **ids})

    def settings(self, kind: type[T], slug: str) -> T:
        """The default block of a type, or the built-in defaults."""
        return block_settings(kind, slug, self.block(slug))

    def call(self, method: str, path: str, body: Any = None, timeout: float = 30) -> Any:
        """Make a call that is safe to repeat. Returns its JSON, or None for 404 or no content."""
        while_busy = Retrying(
            retry=retry_if_result(lambda response: response.status_code in _BUSY),
            wait=wait_exponential(multiplier=0.1, max=1),
            stop=stop_after_attempt(30),
            retry_error_callback=lambda tries: tries.outcome and tries.outcome.result(),
        )
        try:
            response = while_busy(self._send, method, path, body, timeout)
            if response.status_code == 404:
                return None
            if response.status_code == 401:
                fix = "Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY, to this server's."
                raise self._unavailable("HTTP 401, the credentials are missing or wrong", fix)
            if response.is_error:
                raise self._unavailable(f"HTTP {response.status_code}, {response.text[:300]}")
            return response.json() if response.content else None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise self._unavailable(summary(error)) from None

    def _send(self, method: str, path: str, body: Any, timeout: float) -> httpx.Response:
        http = _http_client(trust_env=urlsplit(self.url).hostname != LOOPBACK)
        send = partial(http.request, method, self.url + path, json=body, timeout=timeout)
        response = send(headers=self._headers)
        if response.status_code == 403 and "CSRF" in response.text:
            client = str(uuid.uuid4())
            token = self.call("GET", f"/csrf-token?client={client}")["token"]
            self._headers |= {"Prefect-Csrf-Client": client, "Prefect-Csrf-Token": token}
            return send(headers=self._headers)
        return response

    def _unavailable(self, reason: str, fix: str = _FIX) -> TransientError:
        return TransientError(
            "prefect_unavailable",
            f"The Prefect server at {self.url} cannot be used: {reason}.",
            fix,
        )


@cache
def _http_client(*, trust_env: bool) -> httpx.Client:
    # No idle connection is kept, so there is nothing to close.
    return httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), trust_env=trust_env)
