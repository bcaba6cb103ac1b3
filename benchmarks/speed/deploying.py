"""Deploys on a running stack, from a throttled hub to MinIO, beside the work that they hold."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers

from audition.checkpoint.quantizing import quality
from audition.checkpoint.quantizing.shards import write_description, write_shard
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.source import HubAccess
from audition.records import Record
from audition.storage import StoredFile
from audition.storage.s3 import S3Store
from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.workshop import Workshop
from tests.support.hub import LoopbackHub
from tests.support.models import checked
from tests.support.servers import Minio, minio
from tests.support.stack import RunningStack

REPO, BUCKET, SHARD_SIZE, BITS_PER_SECOND, STRESS_REQUESTS = "bench/model", "bench", "30MB", 1e8, 1
_CONVERTING = ("download", "quantize", "upload", "measure_quality")
_SERVING = ("wait_until_ready", "stress_check")


def deploy(shop: Workshop, rounds: int) -> list[Figure]:
    with shop.scratch() as scratch, LoopbackHub() as hub, minio(scratch) as server:
        hub.publish(REPO, _sharded(shop))
        hub.throttle(BITS_PER_SECOND / 8)
        with _stack(scratch, hub, server) as stack:
            ours, alone = in_turn(
                rounds, lambda _: _deploys(stack, hub), lambda _: _each_alone(shop, hub, server)
            )
    slowest = list(map(max, alone["download"], alone["quantize"], alone["upload"]))
    return [
        *(Figure(f"Alone: {name}, s", seconds) for name, seconds in alone.items()),
        Figure(
            "Convert, to its last upload / the slowest",
            ratios(ours["stored"], slowest),
            at_most=1.25,
        ),
        Figure("Convert, with the quality gate / the slowest", ratios(ours["converted"], slowest)),
        Figure("A deploy, s", ours["first"]),
        Figure("Beyond the work on its critical path, s", ours["first beyond"], at_most=10),
        Figure("A resubmission, s", ours["again"]),
        Figure("Beyond its service's start and stress check, s", ours["again beyond"]),
        Figure("Resubmission / deploy", ratios(ours["again"], ours["first"])),
        Figure("Its weight downloads and conversion stages", ours["repeated"], at_most=0),
    ]


def _deploys(stack: RunningStack, hub: LoopbackHub) -> Measures:
    client = stack.client

    def deployed(submit: Callable[[], Record]) -> tuple[float, Record]:
        seconds, record = _timed(lambda: client.wait(submit()))
        if record.status != "deployed":
            sys.exit(f"The deploy has failed: {record.error}")
        return seconds, record

    first, record = deployed(lambda: client.deploy(REPO, follow_ups=False, best_of=4))
    downloads = sum(hub.downloaded(REPO).values())
    again, second = deployed(lambda: client.resubmit(record, follow_ups=False, temperature=0.7))
    repeated = sum(hub.downloaded(REPO).values()) - downloads
    for each in (record, second):
        client.teardown(each)
    return {
        "stored": _span(record, _CONVERTING[:3]),
        "converted": _span(record, _CONVERTING),
        "first": first,
        "first beyond": first - _span(record, _CONVERTING) - _sum(record, ("preflight", *_SERVING)),
        "again": again,
        "again beyond": again - _sum(second, _SERVING),
        "repeated": repeated + sum(stage.name in _CONVERTING for stage in second.stages),
    }


def _each_alone(shop: Workshop, hub: LoopbackHub, server: Minio) -> Measures:
    """With no Prefect, and with nothing else running."""
    access, store = HubAccess(hub.url), S3Store(server.client(), BUCKET)
    recipe = checked(REPO, access).recipes["model"]
    with shop.scratch() as scratch, ThreadPoolExecutor(4) as pool:
        (output := scratch / "artifact").mkdir()
        source, paths = open_source(REPO, access), {}

        def download(file: Any) -> None:
            paths[file.digest] = source.fetch(file, scratch / file.name, lambda done: None)

        def quantize() -> None:
            write_description(recipe, paths, output)
            for shard in recipe.shards:
                write_shard(shard, recipe.scheme, paths, output)

        def upload(path: Path) -> None:
            StoredFile.of(path)
            store.put("alone/build", path)

        work = {
            "download": lambda: list(pool.map(download, recipe.files)),
            "quantize": quantize,
            "upload": lambda: list(pool.map(upload, output.iterdir())),
            "quality gate": lambda: quality.measure(recipe, paths, output),
        }
        return {name: _timed(stage)[0] for name, stage in work.items()}


@contextmanager
def _stack(scratch: Path, hub: LoopbackHub, server: Minio) -> Iterator[RunningStack]:
    storage = {"bucket": BUCKET, "endpoint_url": server.url}
    (file := scratch / "setup.json").write_text(json.dumps({"storage": storage}))
    with patch.dict(os.environ, server.keys), RunningStack(scratch / "home") as stack:
        stack.cli("setup", file, env={"PREFECT_API_URL": stack.api.url_with_password})
        stack.set_block("audition-hub-credentials", endpoint=hub.url)
        stack.set_block("audition-policy", stress_requests=STRESS_REQUESTS)
        stack.client.reconcile(dry_run=True)  # Once a flow has run, the stack has started whole.
        yield stack


def _sharded(shop: Workshop) -> Path:
    """As large models come. Within a single file, nothing can be overlapped."""

    def make(folder: Path) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(shop.source, dtype="auto")
        model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
        transformers.AutoTokenizer.from_pretrained(shop.source).save_pretrained(folder)

    return shop.kept("sharded", make)


def _span(record: Record, names: Sequence[str]) -> float:
    """From the start of the first of these stages to the end of the last."""
    stages = [stage for stage in record.stages if stage.name in names]
    end = max(stage.started_at + timedelta(seconds=stage.seconds) for stage in stages)
    return (end - min(stage.started_at for stage in stages)).total_seconds()


def _sum(record: Record, names: Sequence[str]) -> float:
    return sum(stage.seconds for stage in record.stages if stage.name in names)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began, result = time.perf_counter(), work()
    return time.perf_counter() - began, result
