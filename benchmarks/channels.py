"""What a channel adds to a chat's time, and whether its changes fail a request under load."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import httpx

from tests.support.app_users import OPENINGS, SteadyLoad
from tests.support.models import save, tiny
from tests.support.stack import RunningStack


def time_ratio(stack: RunningStack, model: str, chats: int) -> dict[str, float]:
    """Ask the model and a channel of it in turns, with the same seeds, through one gateway."""
    client = stack.client
    client.set_channel("timed", model, sticky=True, keep_chats=True)
    headers = {"Authorization": f"Bearer {client.create_key('timer', 'admin').key}"}
    seconds: dict[str, list[float]] = {model: [], "timed": []}
    with httpx.Client(base_url=client.gateway_url, headers=headers, trust_env=False) as http:
        for seed in range(chats + 1):
            messages = [{"role": "user", "content": OPENINGS[seed % len(OPENINGS)]}]
            for name in list(seconds)[:: 1 if seed % 2 else -1]:
                body = {"model": name, "messages": messages, "seed": seed, "user": f"{name} {seed}"}
                began = time.perf_counter()
                http.post("/v1/chat/completions", json=body, timeout=120).raise_for_status()
                seconds[name].append(time.perf_counter() - began)
    direct, through = (each[1:] for each in seconds.values())
    return {
        "direct_ms": round(1000 * statistics.mean(direct), 1),
        "channel_to_direct": round(sum(through) / sum(direct), 3),
    }


def disturbances(stack: RunningStack, first: str, second: str, spare: str) -> dict[str, object]:
    client, followed = stack.client, {}
    client.set_channel("app", first, fallback=spare)
    key = client.create_key("shop", "app").key
    with (
        stack.second_gateway() as replica,
        SteadyLoad([client.gateway_url, replica], key, "app").running() as load,
    ):

        def step(name: str, act: Callable[[], object], then: str) -> None:
            time.sleep(10)
            act()
            began = time.monotonic()
            load.until_all_get(then)
            followed[name] = round(time.monotonic() - began, 1)

        load.until_all_get(first)
        step("kill", lambda: stack.services(first)[0].kill(), then=spare)
        load.until_all_get(first)
        step("freeze", lambda: stack.services(first)[0].suspend(), then=spare)
        load.until_all_get(first)
        step("swap", partial(client.set_channel, "app", second), then=second)
        step("rollback", partial(client.rollback_channel, "app"), then=first)
    return {
        "answered": load.answers.total(),
        "failed": len(load.failures),
        "streams_handed_over": load.handed_over,
        "seconds_until_every_user_had_a_reply_from_the_next": followed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=int, default=60, help="and 10 times this with a tiny model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RunningStack(Path(folder).resolve()) as stack:
        client = stack.client
        stack.set_block("audition-gateway", requests_per_minute=10**6)

        def deploy(source: str | Path, **settings: object) -> str:
            return client.wait(client.deploy(source, follow_ups=False, **settings)).submission_id

        first = deploy(arguments.model, max_output_tokens=32)
        small = deploy(save(tiny(), stack.home / "tiny"), max_output_tokens=8, quantization="none")
        figures = {
            "time": time_ratio(stack, first, arguments.chats),
            "time_with_a_tiny_model": time_ratio(stack, small, 10 * arguments.chats),
        }
        spare = deploy(arguments.model, max_output_tokens=32, quantization="none")
        print(json.dumps(figures | {"load": disturbances(stack, first, small, spare)}, indent=2))


if __name__ == "__main__":
    main()
