"""Finds the nodes that a pod had best go to, or stay away from. Each is only a preference."""

from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import httpx

from audition.runtime import pods
from audition.runtime.cluster import Cluster, Object
from audition.runtime.settings import GPU_RESOURCE
from audition.storage.node_cache import cache_name

HEAD_START_LABEL = "audition/head-start"
"""On a head start's pod. Its value is the `cache_name` of the model."""

_KEEPERS = "app.kubernetes.io/name=audition-node-cache"
_ASK_SECONDS, _ASKED_AT_ONCE = 3, 64


def nodes_with_a_head_start(cluster: Cluster, uri: str) -> set[str]:
    found = cluster.find("pods", labels=f"{HEAD_START_LABEL}={cache_name(uri)}")
    return {pod["spec"]["nodeName"] for pod in found if pod["spec"].get("nodeName")}


def nodes_with_a_copy(cluster: Cluster, uri: str) -> set[str]:
    """Ask each node's keeper whether its cache has the artifact. A silent one has not."""
    keepers = list(filter(_is_ready, cluster.find("pods", labels=_KEEPERS)))

    def has_it(pod: Object) -> bool:
        port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
        url = httpx.URL(
            f"/{cache_name(uri)}", scheme="http", host=pod["status"]["podIP"], port=port
        )
        try:
            return http.head(url).is_success
        except httpx.HTTPError:
            return False

    with (
        httpx.Client(timeout=_ASK_SECONDS, trust_env=False) as http,
        ThreadPoolExecutor(_ASKED_AT_ONCE) as pool,
    ):
        answers = zip(keepers, pool.map(has_it, keepers), strict=True)
        return {pod["spec"]["nodeName"] for pod, has in answers if has}


def nodes_with_gpus_taken(cluster: Cluster, more_than: int) -> set[str]:
    """Return the nodes where services and training hold more GPUs than this."""
    taken: Counter[str] = Counter()
    for pod in cluster.find("pods", labels="app.kubernetes.io/managed-by=audition"):
        if pods.is_running(pod) and (node := pod["spec"].get("nodeName")):
            limits = (each["resources"].get("limits", {}) for each in pod["spec"]["containers"])
            taken[node] += sum(int(each.get(GPU_RESOURCE, 0)) for each in limits)
    return {node for node, gpus in taken.items() if gpus > more_than}


def affinity(prefer: Collection[str], avoid: Collection[str] = ()) -> Object:
    """Return the field of a pod's spec, if any. To avoid a node counts for more."""

    def term(weight: int, operator: str, nodes: Collection[str]) -> Object:
        # A requirement on a field takes one value.
        each = [
            {"key": "metadata.name", "operator": operator, "values": [n]} for n in sorted(nodes)
        ]
        return {"weight": weight, "preference": {"matchFields": each}}

    terms = [term(50, "In", [node]) for node in sorted(prefer)]
    if avoid:
        terms.append(term(100, "NotIn", avoid))
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": terms}
    return {"affinity": {"nodeAffinity": preferred}} if terms else {}


def _is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
