"""Reads and writes a namespace's objects, through prefect-kubernetes' credentials and client."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, cast

from aiohttp import ClientError
from kubernetes_asyncio.config import ConfigException
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect_kubernetes.credentials import KubernetesCredentials
from prefect_kubernetes.diagnostics import diagnose_k8s_pod

from audition.base.errors import PlatformError, TransientError, summary
from audition.runtime.cluster import Kind, Object

_GROUPS = {
    "inferenceservices": "apis/serving.kserve.io/v1beta1",
    "deployments": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "services": "api/v1",
    "pods": "api/v1",
    "events": "api/v1",
}
_TIMEOUT_SECONDS = 20
_LOG_LINES = 40
_GONE, _TAKEN = 404, 409


class KubernetesCluster:
    def __init__(self, credentials: KubernetesCredentials, namespace: str) -> None:
        self._credentials, self._namespace = credentials, namespace

    def get(self, kind: Kind, name: str) -> Object | None:
        text = self._call("GET", kind, f"/{name}", unless=[_GONE])
        return json.loads(text) if text else None

    def find(self, kind: Kind, labels: str = "", fields: str = "") -> list[Object]:
        text = self._call("GET", kind, query={"labelSelector": labels, "fieldSelector": fields})
        return list(json.loads(text or "{}")["items"])

    def create(self, kind: Kind, body: Object, *, dry_run: bool = False) -> bool:
        # Without it, a field that the schema lacks is dropped in silence.
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return self._call("POST", kind, query=query, body=body, unless=[_TAKEN]) is not None

    def delete(self, kind: Kind, found: Object) -> None:
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        body = {"propagationPolicy": "Foreground", "preconditions": {"uid": uid}}
        self._call("DELETE", kind, f"/{name}", body=body, unless=[_GONE, _TAKEN])

    def log(self, pod: str, container: str, *, previous: bool = False) -> str:
        query = {"container": container, "tailLines": _LOG_LINES, "limitBytes": 9000}
        # A log is a courtesy. Its node may be what has failed.
        with suppress(PlatformError, TransientError):
            text = self._call("GET", "pods", f"/{pod}/log", query | {"previous": previous}) or ""
            return "" if text.startswith("unable to retrieve container logs") else text.rstrip()
        return ""

    def diagnose(self, status: Object) -> tuple[str, str] | None:
        found = diagnose_k8s_pod(status)
        return (found.category.value, found.detail) if found else None

    def _call(
        self,
        method: str,
        kind: Kind,
        rest: str = "",
        query: Mapping[str, Any] | None = None,
        *,
        body: Object | None = None,
        unless: Collection[int] = (),
    ) -> str | None:
        """Return the answer's text, or None for a status in `unless`."""
        path = f"/{_GROUPS[kind]}/namespaces/{self._namespace}/{kind}{rest}"
        try:
            answer = run_coro_as_sync(self._send(method, path, query or {}, body))
        except ConfigException as error:
            raise _refused(f"{method} {path}", f"there are no credentials ({error})") from None
        except (ClientError, OSError) as error:
            raise _unavailable(summary(error)) from None
        status, text = cast("tuple[int, str]", answer)
        if status < 300 or status in unless:
            return text if status < 300 else None
        with suppress(ValueError, LookupError):
            text = json.loads(text)["message"]
        if status in (408, 429) or status >= 500:
            raise _unavailable(f"HTTP {status}, {text[:600]}")
        raise _refused(f"{method} {path}", f"HTTP {status}, {text.strip()[:600]}")

    async def _send(
        self, method: str, path: str, query: Mapping[str, Any], body: Object | None
    ) -> tuple[int, str]:
        async with self._credentials.get_client("core") as core:
            response = await cast("Any", core).api_client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=_TIMEOUT_SECONDS,
            )
            return response.status, (await response.read()).decode(errors="replace")


def _unavailable(reason: str) -> TransientError:
    return TransientError(
        "cluster_unavailable",
        f"Kubernetes did not answer as it should: {reason}.",
        "The operator should check the API server and KServe's webhook. Then try again.",
    )


def _refused(request: str, reason: str) -> PlatformError:
    return PlatformError(
        "cluster_refused",
        f"Kubernetes refused {request}: {reason}.",
        "The operator should check the namespace in the set-up file, that the shipped roles are "
        "applied, and that KServe is installed; without it, use `services.mode: Deployment` and "
        "the component without-kserve.",
    )
