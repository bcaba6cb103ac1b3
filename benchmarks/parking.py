"""More tiny models than slots on a real stack, under simulated voters who come by the gateway."""

import argparse
import json
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.support.models import save, tiny
from tests.support.stack import RunningStack, eventually

VOTERS, SECONDS_BETWEEN_BATTLES, LEAST_BATTLES = 50, 0.5, 20
HELLO = [{"sender": "User", "message": "Hello"}]


def vote_until(done: threading.Event, stack: RunningStack) -> Counter[str]:
    """Open battles and vote at random. Returns the count of each outcome."""
    key, rng, outcomes = stack.client.create_key("app", "voter").key, random.Random(0), Counter()
    options = {"headers": {"Authorization": f"Bearer {key}"}, "trust_env": False, "timeout": 120}
    with httpx.Client(base_url=stack.client.gateway_url, **options) as http:
        while not done.wait(SECONDS_BETWEEN_BATTLES):
            chat = {"user_id": rng.randrange(VOTERS), "chat_history": HELLO}
            battle = http.post("/battles", json=chat).json()
            if "error" not in battle:
                winner = {"winner": rng.choice("ab")}
                http.post(f"/battles/{battle['battle_id']}/vote", json=winner).raise_for_status()
            outcomes[battle.get("error", {}).get("code", "voted")] += 1
    return outcomes


def watch_until(done: threading.Event, stack: RunningStack) -> tuple[Counter[str], int]:
    """Returns the slots' seconds by state, and the most processes that ran at once."""
    seconds, most, last = Counter(), 0, time.monotonic()
    while not done.wait(0.25):
        now = time.monotonic()
        for service in stack.registry.services.all():
            seconds[service.state] += (now - last) * (service.state != "stopped")
        most, last = max(most, len(stack.service_processes())), now
    return seconds, most


def measure(stack: RunningStack, folder: Path, models: int, slots: int) -> dict[str, object]:
    client = stack.client
    client.set_config({"services.max_running": slots, "services.threads": 1})
    stack.pause("auto-deactivate")
    began, options = time.monotonic(), {"quantization": "none", "max_output_tokens": 4}
    folders = [save(tiny(seed=n), folder / f"model-{n}") for n in range(models)]
    started = [client.deploy(each, follow_ups=False, **options) for each in folders]
    records = [client.wait(record) for record in started]
    deployed, done = time.monotonic(), threading.Event()

    def all_have_battled() -> bool:
        return min(each.num_battles for each in client.leaderboard()) >= LEAST_BATTLES

    with ThreadPoolExecutor() as pool:
        voting, watching = (pool.submit(job, done, stack) for job in (vote_until, watch_until))
        try:
            eventually(all_have_battled, 7200, pause=10)
            rated = time.monotonic()
            parked = next(r for r in records if client.show(r).service.state == "parked")
            reply = client.chat(parked, "Hello")
            woken = time.monotonic()
        finally:
            done.set()
    (seconds, most), board = watching.result(), client.leaderboard()
    return {
        "deployed": sum(record.status == "deployed" for record in records),
        "seconds_to_deploy": round(deployed - began),
        "seconds_until_all_have_battled": round(rated - deployed),
        "rated": sum(each.rating is not None for each in board),
        "groups": len({each.group for each in board}),
        "battles": dict(voting.result()),
        "loading_share": round(1 - seconds["running"] / seconds.total(), 3),
        "most_processes": most,
        "seconds_for_a_chat_with_a_parked_model": reply.candidates and round(woken - rated),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--slots", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, RunningStack(Path(name, "home").resolve()) as stack:
        print(json.dumps(measure(stack, Path(name), arguments.models, arguments.slots), indent=2))


if __name__ == "__main__":
    main()
