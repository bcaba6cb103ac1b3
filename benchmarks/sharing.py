"""A sweep's variants on one service, against each of them alone; a deactivation; a freeze."""

import argparse
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import httpx
import psutil

from audition import Client
from audition.records import Record
from tests.support.stack import RunningStack, eventually

VARY = {
    "temperature": [0.5, 0.8, 1.1],
    "formatter": ["tokenizer", "vicuna"],
    "best_of": [1, 4],
}
CHAT = {"message": "Tell me about your day.", "memory": "A cheerful baker.", "seed": 7}


def memory(stack: RunningStack) -> int:
    """The resident bytes of every service, with its children."""
    services = stack.service_processes()
    family = {each for service in services for each in (service, *service.children(recursive=True))}
    return sum(process.memory_info().rss for process in family)


def seconds_until(condition: Callable[[], object], began: float) -> float:
    eventually(condition, 600)
    return round(time.monotonic() - began, 1)


def deactivation(client: Client, leaving: Record, others: list[Record]) -> dict[str, float]:
    """Deactivate one variant, while the others are asked all the time."""
    done, answered, failed = threading.Event(), [], []

    def keep_chatting(record: Record) -> None:
        while not done.is_set():
            answer = httpx.post(f"{record.endpoint}/chat", json={}, trust_env=False, timeout=600)
            (answered if answer.is_success else failed).append(answer)

    with ThreadPoolExecutor(len(others)) as pool:
        chatting = [pool.submit(keep_chatting, record) for record in others]
        time.sleep(5)
        began = time.monotonic()
        client.deactivate(leaving)
        ready = f"{leaving.endpoint}/ready"
        seconds = seconds_until(lambda: httpx.get(ready, trust_env=False).is_error, began)
        time.sleep(5)
        done.set()
    broken = sum(each.exception() is not None for each in chatting)
    return {"seconds": seconds, "answered": len(answered), "failed": len(failed) + broken}


def freeze(client: Client, record: Record, service: psutil.Process) -> dict[str, float]:
    def is_in(state: str) -> Callable[[], bool]:
        return lambda: client.show(record).service.state == state

    began = time.monotonic()
    service.suspend()
    unhealthy = seconds_until(is_in("unhealthy"), began)
    return {"unhealthy_after": unhealthy, "running_after": seconds_until(is_in("running"), began)}


def measure(stack: RunningStack, model: str, tokens: int) -> dict[str, object]:
    client, began = stack.client, time.monotonic()
    started = client.sweep(model, VARY, follow_ups=False, max_output_tokens=tokens)
    records = [client.wait(record) for record in started]
    swept = round(time.monotonic() - began)
    together = client.compare(records, **CHAT)
    shared, services = memory(stack), stack.service_processes()
    figures = {
        "deactivation": deactivation(client, records[0], records[1:]),
        "freeze": freeze(client, records[1], services[0]),
    }
    for record in records[1:]:
        client.deactivate(record)
    alone, sizes = [], []
    for record in records:
        client.wait(client.redeploy(record))
        alone.append(client.chat(record, **CHAT))
        sizes.append(memory(stack))
        client.teardown(record)
    pairs = zip(together, alone, strict=True)
    return {
        "deployed": sum(record.status == "deployed" for record in records),
        "sweep_seconds": swept,
        "services": len(services),
        "shared_mb": shared // 10**6,
        "memory_to_the_smallest_alone": round(shared / min(sizes), 3),
        "memory_to_the_largest_alone": round(shared / max(sizes), 3),
        "same_candidates_and_scores": sum(a.candidates == b.candidates for a, b in pairs),
        "distinct_replies": len({each.model_output for each in together}),
        **figures,
        "left_after_teardown": [*map(str, stack.files()), *map(str, stack.service_processes())],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64, help="in each reply")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, RunningStack(Path(home).resolve()) as stack:
        print(json.dumps(measure(stack, arguments.model, arguments.tokens), indent=2))


if __name__ == "__main__":
    main()
