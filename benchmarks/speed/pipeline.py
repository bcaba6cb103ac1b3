"""A large checkpoint from a hub to MinIO, over links of one speed, beside its download alone."""

import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.source import HubAccess
from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.workshop import Workshop
from tests.support.hub import LoopbackHub
from tests.support.models import checked
from tests.support.servers import Minio, minio
from tests.support.stack import RunningStack
from tests.support.throttle import throttled

REPO, SHARD_SIZE, BYTES_PER_SECOND = "bench/model", "300MB", 25e6
_PROFILES = ("w8", "none")


def pipeline(shop: Workshop, rounds: int) -> list[Figure]:
    with shop.scratch() as scratch, LoopbackHub() as hub, minio(scratch) as server:
        hub.publish(REPO, shop.large(SHARD_SIZE))
        hub.throttle(BYTES_PER_SECOND)
        with _stack(scratch, hub, server) as stack:
            alone, *stored = in_turn(
                -(-rounds // 3),  # Each side takes a minute and a half.
                lambda _: _download(shop, hub),
                *(partial(_store, stack, profile) for profile in _PROFILES),
            )
    figures = [Figure("Download alone, s", alone["seconds"]), Figure("Its size, MB", alone["mb"])]
    for profile, ours in zip(_PROFILES, stored, strict=True):
        seconds, scratch_mb = (ratios(ours[name], alone[name]) for name in ("seconds", "mb"))
        figures += [
            Figure(f"{profile}: from submitted to stored / that", seconds, at_most=1.3),
            Figure(f"{profile}: scratch space at its peak / its size", scratch_mb, at_most=0.5),
        ]
    return figures


def _store(stack: RunningStack, profile: str, _: int) -> Measures:
    client, began, peak = stack.client, time.perf_counter(), 0
    record = client.deploy(REPO, follow_ups=False, quantization=profile)
    while not (record := client.show(record)).artifact_uri:
        if record.status != "pending":
            sys.exit(f"The deploy has failed: {record.error}")
        peak = max(peak, _bytes_in(stack.home / "scratch"))
        time.sleep(0.1)
    seconds = time.perf_counter() - began
    client.teardown(record)
    return {"seconds": seconds, "mb": peak / 1e6}


def _bytes_in(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size


def _download(shop: Workshop, hub: LoopbackHub) -> Measures:
    """With no Prefect, and with nothing else running."""
    access = HubAccess(hub.url)
    recipe, source = checked(REPO, access).recipes["model"], open_source(REPO, access)
    with shop.scratch() as scratch, ThreadPoolExecutor(4) as pool:

        def fetch(file: Any) -> None:
            source.fetch(file, scratch / file.name, lambda done: None)

        began = time.perf_counter()
        list(pool.map(fetch, recipe.files))
        return {"seconds": time.perf_counter() - began, "mb": recipe.download_bytes / 1e6}


@contextmanager
def _stack(scratch: Path, hub: LoopbackHub, server: Minio) -> Iterator[RunningStack]:
    with (
        throttled(server.url, BYTES_PER_SECOND) as url,
        patch.dict(os.environ, server.keys),
        RunningStack(scratch / "home") as stack,
    ):
        storage = {"bucket": "bench", "endpoint_url": url}
        (file := scratch / "setup.json").write_text(json.dumps({"storage": storage}))
        stack.cli("setup", file, env={"PREFECT_API_URL": stack.api.url_with_password})
        stack.set_block("audition-hub-credentials", endpoint=hub.url)
        stack.client.reconcile(dry_run=True)  # Once a flow has run, the stack has started whole.
        yield stack
