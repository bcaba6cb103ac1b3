"""The few calls that the client makes to a Prefect server.

Plain HTTP, because importing Prefect takes seconds and fixes its settings for the whole process,
which may be a notebook with other plans for them.
"""

import base64
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel

from audition.base.errors import TransientError, summary
from audition.base.processes import LOOPBACK
from audition.inputs.block_values import block_settings

T = TypeVar("T", bound=BaseModel)

_FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
# Prefect answers 503 when its SQLite database is locked, and expects the caller to try again.
_BUSY = (429, 502, 503)
_RETRY_SECONDS = (0.1, 0.3, 1, 2, 4, 8, 0)
_FIX = (
    "If PREFECT_API_URL is set, check that it ends in /api and that its server has started. "
    "Otherwise, run `audition up`."
)


@dataclass(frozen=True)
class RunState:
    type: str
    message: str
    run_name: str | None = None

    @property
    def is_final(self) -> bool:
        return self.type in _FINAL

    def require_completed(self, flow: str, submission_id: str) -> None:
        if self.type != "COMPLETED":
            raise TransientError(
                "run_failed",
                f"The {flow} of {submission_id} ended as {self.type}. {self.message}",
                f"Read `audition logs {submission_id}`, then run it again; it resumes.",
            )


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

    def start_run(
        self, flow: str, name: str, parameters: Mapping[str, Any], key: str | None = None
    ) -> str:
        """The run's id. The same `key` gets the same run."""
        if not (deployment := self.deployment(flow)):
            raise self._unavailable(f"it has no deployment {flow}/{flow}")
        body = {"name": name, "parameters": parameters, "idempotency_key": key or str(uuid.uuid4())}
        return str(
            self.call("POST", f"/deployments/{deployment['id']}/create_flow_run", body)["id"]
        )

    def run_state(self, run_id: str) -> RunState:
        if not (run := self.call("GET", f"/flow_runs/{run_id}")):
            return RunState("CRASHED", "The flow run was deleted.")
        return RunState(run["state"]["type"], run["state"].get("message") or "", run["name"])

    def cancel_run(self, run_id: str) -> None:
        """One that has not started is cancelled at once, and no hook of its flow is run."""
        if not self.run_state(run_id).is_final:
            self.call("POST", f"/flow_runs/{run_id}/set_state", {"state": {"type": "CANCELLING"}})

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
        """A block's values; none if it is not saved."""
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
        wanted = kind and {"block_schemas": {"block_type_id": {"any_": [kind["id"]]}}, "limit": 1}
        if not (schemas := wanted and self.call("POST", "/block_schemas/filter", wanted)):
            raise self._unavailable(f"it has no block type {slug}")
        ids = {"block_type_id": kind["id"], "block_schema_id": schemas[0]["id"]}
        self.call("POST", "/block_documents/", {"name": name, "data": data, **ids})

    def settings(self, kind: type[T], slug: str) -> T:
        """The default block of a type, or the built-in defaults."""
        return block_settings(kind, slug, self.block(slug))

    @cached_property
    def _http(self) -> httpx.Client:
        # No idle connection is kept, so there is nothing to close.
        return httpx.Client(
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=urlsplit(self.url).hostname != LOOPBACK,
        )

    def call(self, method: str, path: str, body: Any = None, timeout: float = 30) -> Any:
        """The answer's JSON, or None for 404 or no content. Only for calls that can be repeated."""
        try:
            response = self._send(method, path, body, timeout)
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
        for pause in _RETRY_SECONDS:
            response = self._http.request(
                method, self.url + path, json=body, headers=self._headers, timeout=timeout
            )
            if response.status_code == 403 and "CSRF" in response.text:
                client = str(uuid.uuid4())
                token = self.call("GET", f"/csrf-token?client={client}")["token"]
                self._headers |= {"Prefect-Csrf-Client": client, "Prefect-Csrf-Token": token}
            elif response.status_code in _BUSY:
                time.sleep(pause)
            else:
                break
        return response

    def _unavailable(self, reason: str, fix: str = _FIX) -> TransientError:
        return TransientError(
            "prefect_unavailable",
            f"The Prefect server at {self.url} cannot be used: {reason}.",
            fix,
        )
