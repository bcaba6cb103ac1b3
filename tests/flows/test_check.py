"""The `check` flow, through the gateway that `audition up` starts."""

import json
import threading

import httpx
import pytest

from audition import Client
from audition.client.gateway import GatewayBackend
from audition.operations.check_runs import check_progress, start_check
from audition.submission import Submission
from tests.support.models import CHATML
from tests.support.stack import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]


def check_secrets(stack):
    return stack.post("/block_documents/filter", {"block_documents": {"name": {"like_": "check-"}}})


def test_a_private_repo_is_checked_and_previewed_as_its_deploy_then_serves_it(stack, publish):
    def with_a_line_separator(folder):
        (folder / "chat_template.jinja").write_text("Ahoy\u2028there" + CHATML, encoding="utf-8")

    publish("checking/private", with_a_line_separator, token="the-token")
    client = Client(stack.client.gateway_url, stack.client.create_key("checker-1").key)
    found = client.preview("checking/private", "Hi", hub_token="the-token")
    (run_id,) = stack.api.recent_runs("check", "check by checker-1")
    assert "the-token" not in json.dumps(stack.api.call("GET", f"/flow_runs/{run_id}"))
    assert (check_secrets(stack), client.list()) == ([], [])

    record = client.wait(client.deploy("checking/private", hub_token="the-token", follow_ups=False))
    assert client.chat(record, "Hi").model_input == found.model_input
    of_deploy = {"flow_runs": {"id": {"any_": [record.flow_run_id]}}}
    of_deploy["task_runs"] = {"name": {"like_": "inspect_checkpoint"}}
    eventually(
        lambda: [r["state_name"] for r in stack.post("/task_runs/filter", of_deploy)] == ["Cached"]
    )

    block = record.submission.hub_token_block
    assert not client.check("checking/private", hub_token="a-wrong-one").ok
    assert client.check("checking/private", hub_token_block=block).ok
    with stack.block("audition-hub-credentials", token="the-token"):
        assert [each.code for each in client.check("checking/private").problems] == [
            "repo_not_found"
        ]


def test_a_sweeps_check_names_the_combination_at_fault_and_counts_all_for_the_quota(stack, publish):
    publish("checking/swept")
    headers = {"Authorization": f"Bearer {stack.client.create_key('checker-2').key}"}
    with httpx.Client(base_url=stack.client.gateway_url, headers=headers, trust_env=False) as http:
        vary = {"max_input_tokens": [100, 200, 300, 5000]}
        started = [
            http.post("/models/check", json={"model_repo": "checking/swept"} | fields)
            for fields in ({"vary": vary}, {}, {"reward_repo": "house:no"}, {})
        ]
        assert [each.status_code for each in started] == [202, 202, 202, 429]
        paths = [f"/models/checks/{each.json()['check_id']}" for each in started[:3]]
        swept, plain, unknown = (
            eventually(lambda path=path: http.get(path).json()["report"], pause=0.5)
            for path in paths
        )
    assert [each["code"] for each in swept["problems"]] == ["context_exceeded", "too_many_models"]
    assert swept["problems"][0]["message"].startswith("With max_input_tokens=5000: ")
    assert (plain["ok"], plain["submission"]["generation_params"]["best_of"]) == (True, 1)
    assert [each["code"] for each in unknown["problems"]] == ["reward_not_found"]


def test_a_run_that_fails_or_is_cancelled_says_so_and_leaves_no_token(stack, hub, publish):
    publish("checking/limited"), publish("checking/held")
    gateway = GatewayBackend(stack.client.gateway_url, key := stack.client.create_key("c-3").key)
    hub.limit("checking/limited", 3600)
    report = Client(gateway.gateway_url, key).check("checking/limited", hub_token="a-token")
    assert ([each.code for each in report.problems], check_secrets(stack)) == (
        ["hub_rate_limited"],
        [],
    )

    hub.faults["checking/held", "config.json"] = waiting = [held := threading.Event()]
    started = gateway.call(start_check, Submission(model_repo="checking/held"), None, "a-token")
    try:
        eventually(lambda: not waiting)
        assert len(check_secrets(stack)) == 1
        stack.api.cancel_run(started.check_id)
        report = eventually(
            lambda: gateway.call(check_progress, started.check_id).report, pause=0.5
        )
    finally:
        held.set()
    assert [each.code for each in report.problems] == ["cancelled"]
    eventually(lambda: not check_secrets(stack))
