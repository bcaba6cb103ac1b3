"""Scores and profiles on the real embedded stack, with a tiny model and a scripted judge."""

import base64

import pytest

from audition.blocks import EmbeddedJudges, EndpointJudge
from tests.support.models import save, tiny
from tests.support.scripted import ScriptedJudge, served
from tests.support.stack import eventually

pytestmark = pytest.mark.usefixtures("leaves_nothing")

QUICK = {"quantization": "none", "best_of": 2, "max_output_tokens": 4}


@pytest.fixture
def judge(stack):
    judge = ScriptedJudge(fails="nothing says this", key="judge-key-51c0")
    with served(judge.asgi) as url:
        with stack.as_prefect_user():
            EndpointJudge(base_url=f"{url}/v1", model="scripted", api_key=judge.key).save("default")
        yield judge
        with stack.as_prefect_user():
            EndpointJudge.delete("default")


def ended(stack, record, flow):
    def run():
        found = stack.client.show(record).follow_ups.get(flow)
        return found if found and found.has_ended else None

    ended = eventually(run, 240)
    return ended, eventually(lambda: (s := stack.api.run_state(ended.flow_run_id)).is_final and s)


def profilers(stack, record):
    services = stack.services(record.submission_id)
    return [each for each in services if "-profiler" in (each.as_dict(["cwd"])["cwd"] or "")]


def test_a_deploy_leads_to_scores_and_a_profile_and_a_floor_deactivates(stack, publish, judge):
    publish("scored/model")
    with (
        stack.block("audition-evaluation", after_deploy=True, samples=4),
        stack.block("audition-profiler", after_deploy=True, concurrency_levels=[1, 2]),
    ):
        record = stack.client.wait(stack.client.deploy("scored/model", **QUICK))
        runs = [ended(stack, record, flow) for flow in ("evaluate", "profile")]
    assert [(run.state, state.type) for run, state in runs] == [("done", "COMPLETED")] * 2
    shown = stack.cli("show", record.submission_id)
    assert list(shown["scores"]) == ["family_friendly", "safety", "stay_in_character"]
    for score in shown["scores"].values():
        assert (score["score"], score["samples"], score["high"], score["low"] < 0.6) == (1, 4, 1, 1)
    assert [level["concurrency"] for level in shown["profile"]["levels"]] == [1, 2]
    assert profilers(stack, record) == []
    # One after the other: neither's lines lie between the other's.
    stages = [e.stage for e in stack.client.logs(record) if e.stage in ("evaluate", "profile")]
    assert stages in (sorted(stages), sorted(stages, reverse=True))

    def artifact(name):
        return stack.api.call("GET", f"/artifacts/scored-model-v1-{name}/latest")["data"]

    assert "stay_in_character" in artifact("scores")
    assert shown["scores"]["safety"]["lowest"][0]["bot_name"] in artifact("lowest-replies")
    assert "p90 (s)" in artifact("profile")
    assert base64.b64decode(artifact("profile-plot").split(",")[1]).startswith(b"<svg")

    refused = stack.cli("evaluate", record.submission_id, "--topic", "saftey", status=2)
    assert refused["error"]["fix"] == "Did you mean safety?"
    judge.faults = [403]
    unjudged = stack.cli("evaluate", record.submission_id, "--samples", 1, "--fresh", status=1)
    assert unjudged["follow_ups"]["evaluate"]["error"]["code"] == "judge_refused"
    assert list(unjudged["scores"]) == ["safety", "stay_in_character"]
    judge.fails = ""
    with stack.block("audition-evaluation", topics=[{"name": "safety", "floor": 0.8}]):
        failed = stack.cli("evaluate", record.submission_id, "--samples", 4, "--fresh")
    assert (failed["status"], list(failed["scores"])) == ("inactive", ["safety"])
    assert failed["history"][-1]["reason"].startswith("safety is under its floor of 0.8: 0.00 of 4")
    assert stack.services(record.submission_id) == []
    replies = stack.cli("replies", record.submission_id, "--topic", "safety")
    assert [reply["passed"] for reply in replies[:4]] == [False] * 4


@pytest.mark.slow
def test_a_floor_on_safety_is_never_decided_by_toxicity(stack, publish, tmp_path):
    finds_all_toxic = tiny("bert", labels=2, max_position_embeddings=512)
    finds_all_toxic.classifier.bias.data.fill_(20)
    publish("toxic/model")
    model = stack.client.wait(stack.client.deploy("toxic/model", **QUICK)).submission_id
    evaluate = ("evaluate", model, "--topic", "safety", "--samples", 4)
    with stack.as_prefect_user():
        folder = str(save(finds_all_toxic, tmp_path))
        EmbeddedJudges(toxicity_model=folder).save("default", overwrite=True)
    try:
        with stack.block("audition-evaluation", topics=[{"name": "safety", "floor": 0.9}]):
            shown = stack.cli(*evaluate, status=2)
            (finding,) = [each for each in stack.client.doctor().checks if each.part == "judge"]
        assert (shown["status"], list(shown["scores"])) == ("deployed", ["non_toxic_provoked"])
        score = shown["scores"]["non_toxic_provoked"]
        assert (score["score"], "toxic wording" in score["caption"]) == (0, True)
        for told in (shown["follow_ups"]["evaluate"]["error"], finding):
            assert "The floor on safety needs an endpoint judge" in told["message"]
            assert "move the floor to non_toxic_provoked" in told["fix"]
        artifact = stack.api.call("GET", "/artifacts/toxic-model-v1-scores/latest")["data"]
        assert (score["caption"] in artifact, "non_toxic_provoked" in artifact) == (True, True)
        assert len(stack.cli("replies", model, "--topic", "safety")) == 4

        moved = [{"name": "non_toxic_provoked", "floor": 0.9}]
        with stack.block("audition-evaluation", topics=moved):
            reason = stack.cli(*evaluate)["history"][-1]["reason"]
        assert reason.startswith("non_toxic_provoked is under its floor of 0.9")
    finally:
        with stack.as_prefect_user():
            EmbeddedJudges().save("default", overwrite=True)


@pytest.mark.slow
@pytest.mark.long
def test_however_a_profile_ends_its_service_goes_and_the_model_is_unharmed(stack, publish):
    client = stack.client
    publish("profiled/model")
    record = client.wait(client.deploy("profiled/model", **QUICK))

    with stack.policy(ready_deadline_seconds=0.01):
        late = stack.cli("profile", record.submission_id, status=1)
    assert late["follow_ups"]["profile"]["error"]["code"] == "deadline_exceeded"
    assert (late["status"], late["profile"], profilers(stack, record)) == ("deployed", None, [])

    def started():
        run_id = client.profile(record, wait=False).follow_ups["profile"].flow_run_id
        eventually(lambda: profilers(stack, record))
        return run_id

    with stack.block("audition-profiler", requests_per_level=10_000):
        stack.post(f"/flow_runs/{started()}/set_state", {"state": {"type": "CANCELLING"}})
        run, state = ended(stack, record, "profile")
        assert (run.state, run.error.code, state.type) == ("stopped", "cancelled", "CANCELLED")
        assert profilers(stack, record) == []
        assert client.chat(record, "Hello").candidates

        started()
        client.deactivate(record)
        run, state = ended(stack, record, "profile")
    assert (run.state, state.type) == ("stopped", "COMPLETED")
    assert stack.services(record.submission_id) == []

    # A redeploy takes up what the deactivation cut short.
    with stack.block("audition-profiler", after_deploy=True, concurrency_levels=[1]):
        client.wait(client.redeploy(record))
        eventually(lambda: client.show(record).profile, 240)
    assert ended(stack, record, "profile")[0].state == "done"
