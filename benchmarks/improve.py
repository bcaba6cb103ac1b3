"""The whole loop, on default settings: simulated feedback, `improve`, the arena and promotion."""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from tests.support.app_users import Users, app_on
from tests.support.stack import RunningStack

_MOST_ROUNDS, _BATTLES_PER_ROUND = 8, 55


def loop(stack: RunningStack, channel: str, champion: str, users: Users, chats: int) -> dict:
    client, began = stack.client, time.monotonic()
    client.set_channel(channel, champion, auto_promote=True, keep_chats=True)
    figures = {"liked_before": users.chat(channel, chats)}
    result = client.improve(channel, follow_ups=False)
    figures |= result.model_dump(exclude={"flow_run_id", "is_over", "progress"}, exclude_none=True)
    if result.submission_id:
        client.wait(result)
        for _ in range(_MOST_ROUNDS):
            users.vote(_BATTLES_PER_ROUND)
            client.auto_deactivate()  # As its schedule does.
            if evidence := client.channel(channel).history[-1].evidence:
                time.sleep(3)  # For the gateway to follow.
                figures |= {"promoted": evidence.to_dict(), "liked_after": users.chat(channel, 80)}
                break
    client.delete_channel(channel)
    return figures | {"minutes": round((time.monotonic() - began) / 60, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=int, default=400, help="conversations before `improve`")
    arguments, coin = parser.parse_args(), random.Random(0)
    tastes = {
        "random": lambda _: coin.random() < 0.5,
        "addressed": lambda text: "you" in text.lower(),
    }
    with tempfile.TemporaryDirectory() as home, RunningStack(Path(home).resolve()) as stack:
        record = stack.client.deploy(arguments.model, follow_ups=False, max_output_tokens=16)
        champion = stack.client.wait(record).submission_id
        for name, likes in tastes.items():
            figures = loop(stack, name, champion, Users(app_on(stack), likes), arguments.chats)
            print(json.dumps(figures, indent=2), flush=True)


if __name__ == "__main__":
    main()
