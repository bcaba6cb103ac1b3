"""Fills a home, and notes what it then holds: `python write_home.py HOME HUB_URL FOLDER`.

It is run with the released commit on PYTHONPATH, so every import here, `tests.support` too, is of
that commit. Do not bring it up to date with today's code.
"""

import json
import sys
from pathlib import Path

import httpx

import audition
from audition import Client
from tests.arena.votes import write_votes
from tests.support.finetunes import write_dialogues
from tests.support.stack import RunningStack

BLOCKS = {
    "audition-hub-credentials": {"token": "the-operators-token"},
    "audition-policy": {"stress_requests": 1, "max_latency_seconds": 300},
    "audition-evaluation": {"after_deploy": False},
    "audition-profiler": {"after_deploy": False},
    # In 16 bits, a reply may depend on what the prefix cache holds.
    "audition-local-services": {"threads": 1, "exact": True},
    "audition-gateway": {"max_active_models": 7},
    "audition-retirement": {"min_active": 1, "grace_hours": 1000},
}
UNNAMED = {
    "memory": "A pirate who loves maps.",
    "prompt": "A tavern, at night.",
    "chat_history": [
        {"sender": "User", "message": "Hello!"},
        {"sender": "Bot", "message": "Ahoy."},
        {"sender": "User", "message": "Where is the gold?"},
    ],
    "seed": 7,
}
NAMED = UNNAMED | {
    "bot_name": "Mara",
    "user_name": "Tom",
    "chat_history": [{"sender": "Mara", "message": "Ahoy."}, {"sender": "Tom", "message": "Hi!"}],
}


def main(home, hub_url, folder):
    with RunningStack(home) as stack:
        client, gateway_url = stack.client, stack.client.gateway_url
        BLOCKS["audition-hub-credentials"]["endpoint"] = hub_url
        for slug, values in BLOCKS.items():
            stack.set_block(slug, **values)
        stack.api.save_secret("a-secret", "of the operator")
        stack.pause("auto-deactivate")
        keys = {role: client.create_key(role, role) for role in ("admin", "developer", "voter")}
        keys["revoked"] = client.create_key("former", "admin")
        client.revoke_key(keys["revoked"].key_id)

        developer = Client(gateway_url, keys["developer"].key)
        ids, finetune = submit(client, developer, folder)
        vote_files = import_votes(client, ids, folder)
        # A given name did not reach a model whose formatter is `tokenizer`, and now does.
        requests = dict.fromkeys(("defaults", "developers", "tuned", "inactive"), NAMED)
        requests["tokenizer"] = UNNAMED
        chats = {
            name: {"request": request, "reply": client.chat(ids[name], request=request)}
            for name, request in requests.items()
        }
        client.deactivate(ids["inactive"], "resting")
        client.teardown(ids["torndown"])
        client.auto_deactivate()
        battles, cookies = use_the_gateway(gateway_url, keys)
        client.export_votes(folder / "pairs.jsonl")

        token_block = client.show(ids["developers"]).submission.hub_token_block
        secrets = {name: stack.api.block("secret", name) for name in ("a-secret", token_block)}
        stack.cli("down")
    return {
        "code": audition.__file__,
        "ids": ids,
        "records": {name: client.show(each) for name, each in ids.items()},
        "logs": {name: client.logs(each) for name, each in ids.items()},
        "chats": chats,
        "finetune": finetune,
        "leaderboard": client.leaderboard(),
        "vote_files": vote_files,
        "pairs": (folder / "pairs.jsonl").read_text(),
        "battles": battles,
        "keys": {name: key.key for name, key in keys.items()},
        "listed_keys": client.keys(),
        "cookies": cookies,
        "blocks": BLOCKS,
        "secrets": secrets,
    }


def submit(client, developer, folder):
    """The ids by what each is for, and the fine-tune's result. Shared weights save conversions."""
    rows = write_dialogues(folder / "dialogues.jsonl", 20)
    fields = {"base_model": "old/chat", "dataset": str(rows), "max_steps": 3}
    training = client.finetune(fields | {"submit": {"quantization": "none"}}, wait=False)
    started = {
        "defaults": client.deploy("old/chat"),
        "tokenizer": client.deploy("old/chat", formatter="tokenizer", reward_repo="old/reward"),
        "developers": developer.deploy("old/private", hub_token="the-developers-token"),
        "inactive": client.deploy("old/resting", quantization="w4", temperature=0.7, best_of=2),
        "retired": client.deploy("old/chat", formatter="chatml"),
        "torndown": client.deploy("old/chat", model_name="brief"),
        "failed": client.deploy("old/absent"),
    }
    finetune = started["tuned"] = client.follow_finetune(training)
    assert finetune.error is None, finetune.error
    records = {name: client.wait(each) for name, each in started.items()}
    errors = {name: record.error for name, record in records.items() if record.error}
    assert errors.keys() == {"failed"}, errors
    return {name: record.submission_id for name, record in records.items()}, finetune


def import_votes(client, ids, folder):
    """One file without ids, in which a model loses, and one with. Returns each one's count."""
    plain = write_votes(folder / "votes.csv", (ids["defaults"], ids["retired"], 150, 40, 10))
    rows = (
        {"id": f"vote-{n}", "model_a": "elsewhere", "model_b": ids["tokenizer"], "winner": winner}
        for n, winner in enumerate(["model_a", "model_b", "model_b", "tie"])
    )
    (numbered := folder / "votes.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    return {str(path): client.import_votes(path).imported for path in (plain, numbered)}


def use_the_gateway(url, keys):
    """Returns the battles, of which the last is open, and a signed-in browser's cookies."""
    with httpx.Client(base_url=url, trust_env=False, timeout=200) as http:

        def post(path, role, body=None):
            headers = {"Authorization": f"Bearer {keys[role].key}"}
            return http.post(path, json=body, headers=headers).raise_for_status().json()

        battles = []
        for winner in ("a", "tie", None):
            battle = post("/battles", "voter", NAMED | {"user_id": "u-1"})
            if winner:
                battle = post(f"/battles/{battle['battle_id']}/vote", "voter", {"winner": winner})
            battles.append(battle)
        post("/session", "developer")
        return battles, dict(http.cookies)


if __name__ == "__main__":
    home, hub_url, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    held = main(home, hub_url, folder)
    (folder / "held.json").write_text(json.dumps(held, default=lambda data: data.to_dict()))
