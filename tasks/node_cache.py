"""Removes this machine's copies of deleted artifacts. On a cluster, each node's keeper does."""

from functools import cache

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from audition.blocks import LocalServices, current_services
from audition.storage.node_cache import NodeCache
from audition.tasks.stage import MINUTE, registry, retrying


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def sweep_node_cache() -> None:
    services = current_services()
    if isinstance(services, LocalServices):
        stored = cache(lambda: set(registry().artifacts.uris()))  # Not read for an empty cache.
        for uri in NodeCache(services.node_cache()).sweep(lambda copy: copy.origin.uri in stored()):
            get_run_logger().info("Removed this machine's copy of %s.", uri)
