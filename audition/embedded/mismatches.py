"""Refuses a registry and a Prefect server that belong to different installations."""

from audition.base.errors import RefusedError
from audition.prefect_api import PrefectApi
from audition.registry import Registry


def refuse_a_clusters_registry(registry: Registry) -> None:
    """Refuse a cluster's registry here. A local runner would fail the cluster's deploys."""
    if namespace := registry.facts.get("namespace"):
        raise RefusedError(
            "prefect_unavailable",
            f"AUDITION_DATABASE_URL is the registry of a cluster (namespace {namespace}), and "
            "PREFECT_API_URL does not name a server that has its flows.",
            "Set PREFECT_API_URL to the cluster's, or unset AUDITION_DATABASE_URL.",
        )


def refuse_a_local_registry(registry: Registry, api: PrefectApi) -> None:
    """Refuse a registry file beside a cluster's server. It would show none of its submissions."""
    if registry.database.is_file and api.runs_on_kubernetes():
        raise RefusedError(
            "registry_unavailable",
            f"The flows of {api.url} run on Kubernetes, which cannot see a registry here.",
            "Set AUDITION_DATABASE_URL to the cluster's registry, or unset PREFECT_API_URL.",
        )
