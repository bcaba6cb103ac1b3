"""A service's first start from a throttled MinIO, beside its second, from the node's cache."""

import sys
import time
from contextlib import ExitStack

from audition.base.home import Home
from audition.base.polling import wait_until
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.serving.spec import ServiceSpec
from audition.storage.address import StoreAddress
from audition.storage.node_cache import CacheSpec
from audition.storage.s3 import S3Store
from benchmarks.speed.figures import Figure, ratios
from benchmarks.speed.workshop import Workshop
from tests.support.artifacts import listed_in, service_spec
from tests.support.scripted import SECRET
from tests.support.servers import minio
from tests.support.throttle import Throttle

BYTES_PER_SECOND, MOST_ROUNDS = 25e6, 3


def node_cache(shop: Workshop, rounds: int) -> list[Figure]:
    files, starts = list(shop.artifact.iterdir()), []
    with ExitStack() as stack:
        scratch = stack.enter_context(shop.scratch())
        server = stack.enter_context(minio(scratch))
        link = stack.enter_context(Throttle(server.url, down=BYTES_PER_SECOND))
        store = S3Store(server.client(), "bench")
        for file in files:
            store.put("key/build", file)
        fields = {"store": StoreAddress(endpoint_url=link.url), "variants_uri": listed_in(store)}
        spec = service_spec(store.uri("key/build"), **fields)
        for number in range(min(rounds, MOST_ROUNDS)):
            cache = CacheSpec(folder=scratch / f"cache-{number}", limit_bytes=10**10)
            runtime = LocalRuntime(Home(scratch), store_keys=lambda: server.keys, node_cache=cache)
            starts.append((*_start(runtime, spec, link), *_start(runtime, spec, link)))
    first, first_mb, second, second_mb = map(list, zip(*starts, strict=True))
    return [
        Figure("The artifact, MB", [sum(file.stat().st_size for file in files) / 1e6]),
        Figure("First start: downloaded, MB", first_mb),
        Figure("Second start: downloaded, MB", second_mb),
        Figure("First start, s", first),
        Figure("Second start, s", second),
        Figure("Downloaded, second / first", ratios(second_mb, first_mb), at_most=0.001),
        Figure("Time, second / first", ratios(second, first)),
    ]


def _start(runtime: LocalRuntime, spec: ServiceSpec, link: Throttle) -> tuple[float, float]:
    """The seconds until the service is ready, and the megabytes that the store has sent by then."""
    began, before = time.perf_counter(), link.down.carried
    try:
        with ServiceCaller(f"{runtime.create(spec)}/{SECRET}", "m_v1") as service:
            wait_until(lambda: service.is_ready() or runtime.trouble(spec.id), every=0.05)
        if fault := runtime.trouble(spec.id):
            sys.exit(f"The service has failed: {fault.failure}")
        return time.perf_counter() - began, (link.down.carried - before) / 1e6
    finally:
        runtime.delete(spec.id)
