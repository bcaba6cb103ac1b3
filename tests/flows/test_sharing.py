"""Sweeps, shared services, hung services and parking, on the real embedded stack."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from audition import AuditionError, Client
from tests.flows.test_follow_ups import judge  # noqa: F401
from tests.support.models import save, tiny
from tests.support.stack import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]

QUICK = {"quantization": "none", "max_output_tokens": 4}
AS_OPTIONS = [f"--set={name}={value}" for name, value in QUICK.items()]


def state_of(stack, record):
    return stack.client.show(record).service.state


def test_a_sweep_submits_nothing_if_one_variant_fails_preflight(stack, publish):
    publish("unswept/model")
    with pytest.raises(AuditionError, match=r"context_exceeded.*With max_input_tokens=9999"):
        stack.client.sweep("unswept/model", {"max_input_tokens": [64, 9999]}, **QUICK)
    assert not [each for each in stack.client.names() if each.submission_id.startswith("unswept")]


@pytest.mark.long
def test_a_sweep_shares_one_process_and_a_variant_leaves_it_without_harm(stack, publish):
    publish("swept/model")
    client, vary = stack.client, ["--vary=temperature=0.5,2", "--vary=formatter=chatml,vicuna"]
    first, *others = records = stack.cli("sweep", "swept/model", *vary, *AS_OPTIONS)
    (process,) = stack.services(first["submission_id"])
    assert [(r["status"], r["service"]) for r in records] == [("deployed", first["service"])] * 4
    together = client.compare(records, "Hello", seed=3)
    assert len({each.model_output for each in together}) > 1

    with ThreadPoolExecutor() as pool:
        done = threading.Event()

        def keep_chatting(record):
            while not done.is_set():
                client.chat(record, "Hello")

        chatting = [pool.submit(keep_chatting, record) for record in others]
        try:
            client.deactivate(first)
            eventually(lambda: httpx.get(f"{first['endpoint']}/ready", trust_env=False).is_error)
        finally:
            done.set()
    assert [each.exception() for each in chatting] == [None] * 3
    assert stack.services(others[0]["submission_id"]) == [process]

    for record in others:
        client.deactivate(record)
    assert not process.is_running() or process.status() == "zombie"
    alone = client.wait(client.redeploy(first))
    assert alone.endpoint == first["endpoint"]
    assert client.chat(alone, "Hello", seed=3).candidates == together[0].candidates


def test_equal_weights_are_shared_between_developers_only_if_every_repo_is_public(
    stack, hub, tmp_path
):
    folder, names = save(tiny(seed=77), tmp_path / "model"), ("ann", "bob")
    hub.publish("equal/public", folder)
    url = stack.client.gateway_url
    developers = {name: Client(url, stack.client.create_key(name).key) for name in names}
    started = []
    for name, client in developers.items():
        hub.publish(f"{name}/private", folder, token=f"token-of-{name}")
        started.append(client.deploy(f"{name}/private", hub_token=f"token-of-{name}", **QUICK))
        started.append(client.deploy("equal/public", **QUICK))
    records = list(map(stack.client.wait, started))
    assert len({record.artifact_uri for record in records}) == 1
    anns, public, bobs, also_public = (record.service.id for record in records)
    assert (len({anns, bobs, public}), public) == (3, also_public)
    assert {each.id for each in developers["ann"].services()} == {anns, public}


@pytest.mark.long
def test_a_frozen_service_leaves_the_battles_and_answers_again(stack, publish):
    publish("frozen/model")
    record = stack.client.wait(stack.client.deploy("frozen/model", **QUICK))
    (process,) = stack.services(record.submission_id)
    eventually(lambda: stack.client.chat(record, "Hello"))
    process.suspend()
    eventually(lambda: state_of(stack, record) == "unhealthy")
    eventually(lambda: state_of(stack, record) == "running", 200)
    assert stack.client.chat(record, "Hello").candidates
    assert stack.services(record.submission_id) != [process]
    assert "hung, and was started again" in stack.client.logs(record)[-1].message


def test_an_idle_service_is_parked_and_a_chat_wakes_it(stack, publish):
    publish("sleepy/model")
    client = stack.client
    record = client.wait(client.deploy("sleepy/model", **QUICK))
    reply = client.chat(record, "Hello", seed=1)
    with stack.block("audition-local-services", idle_minutes=0.01):
        eventually(lambda: stack.registry.services.get(record.service.id).state == "stopped")
        stack.set_block("audition-local-services", idle_minutes=60)
        parked = client.show(record)
        assert (parked.status, parked.service.state) == ("deployed", "parked")
        assert stack.services(record.submission_id) == []
        assert record.submission_id not in str([client.status().problems, client.reconcile()])
        assert client.chat(record, "Hello", seed=1) == reply
    assert (client.show(record).endpoint, client.show(record).epoch) == (record.endpoint, 1)


@pytest.mark.long
@pytest.mark.usefixtures("judge")
def test_with_one_slot_a_newcomer_and_then_a_score_take_it_in_turn(stack, publish):
    client = stack.client
    with stack.block("audition-local-services", max_running=1):
        for repo in ("slot/old", "slot/new"):
            publish(repo)
        old = client.wait(client.deploy("slot/old", **QUICK))
        new = client.wait(client.deploy("slot/new", **QUICK))
        assert (state_of(stack, old), state_of(stack, new)) == ("parked", "running")
        assert client.evaluate(old, 1).follow_ups["evaluate"].state == "done"
        assert client.profile(new).follow_ups["profile"].state == "done"
    eventually(lambda: {state_of(stack, old), state_of(stack, new)} == {"running"}, 200)
