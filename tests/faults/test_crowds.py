"""Deploys and teardowns that race for one artifact."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.arena.test_battles import at_once

pytestmark = [pytest.mark.faults, pytest.mark.usefixtures("leaves_nothing")]

QUICK = {"quantization": "none", "best_of": 1, "max_output_tokens": 4}


def test_ten_deploys_of_one_repo_get_ten_ids_and_one_conversion(stack, hub, publish):
    publish("crowd/model")
    started = at_once(lambda _: stack.client.deploy("crowd/model", **QUICK), range(10))
    records = [stack.client.wait(record) for record in started]
    assert {r.submission_id for r in records} == {f"crowd-model_v{n}" for n in range(1, 11)}
    assert [(record.status, record.error) for record in records] == [("deployed", None)] * 10
    assert len({record.artifact_uri for record in records}) == 1
    assert sum(len(stack.runs(f"{record.submission_id}-model")) for record in records) == 1
    assert hub.downloaded("crowd/model") == {"model.safetensors": 1}


def test_a_teardown_beside_a_deploy_of_its_artifact_never_breaks_the_survivor(stack, publish):
    publish("relay/model")
    client = stack.client
    last = client.wait(client.deploy("relay/model", **QUICK))
    # From a teardown that is well ahead of the deploy's preflight, to one that is behind it.
    for lead in (0.8, 0.3, 0, -1):
        with ThreadPoolExecutor() as pool:
            removed = pool.submit(
                lambda last=last, lead=lead: time.sleep(max(0, -lead)) or client.teardown(last)
            )
            time.sleep(max(0, lead))
            last = client.wait(client.deploy("relay/model", **QUICK))
        assert (removed.result().status, last.status) == ("torndown", "deployed")
        assert client.chat(last, "Hello").candidates
