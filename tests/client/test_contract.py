"""One contract for `Client`: in process, and through a gateway with each kind of key.

The registry, the gateway and the services' HTTP are real. Prefect only takes notes, and a test
gives it a stand-in for a flow. tests/flows/test_gateway.py does the same with real flows.
"""

import inspect
import uuid

import pytest

from audition import AuditionError, Client
from audition.client import waking
from audition.client.gateway import GatewayBackend
from audition.client.routes import ROUTES
from audition.operations import checking, runs, submitting, waiting
from audition.operations.context import Actor, Context
from audition.records import CheckReport, JudgedReply, Record, Records, Score, Status
from audition.registry import Ticket
from audition.registry.replies import Saved
from audition.submission import Submission
from tests.support.gateway import code_of, refusal
from tests.support.services import serve

FIGURES = {"score": 1, "standard_error": 0, "low": 0.2, "high": 1, "samples": 1}
NO_PROBLEMS = CheckReport(ok=True, problems=[], notes=[], submission=None)


@pytest.fixture(params=["local", "admin", "developer"])
def client(request, site, monkeypatch):
    for backend in (Context, GatewayBackend):
        monkeypatch.setattr(backend, "poll_seconds", 0.01)
    monkeypatch.setattr(waiting, "_HOOK_SECONDS", 0)
    monkeypatch.setattr(waiting, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(waiting, "_FOLLOW_UP_POLL_SECONDS", 0)
    site.limit(requests_per_minute=10**6)
    if request.param != "local":
        return Client(site.url, site.key("dev-1", request.param))
    monkeypatch.setattr(Context, "of_operator", lambda _: site.gateway.context(Actor("dev-1")))
    return Client()


def test_deploy_registers_a_pending_model_and_starts_one_run(client, site):
    record = client.deploy("o/m", best_of=2, follow_ups=False, idempotency_key="k")
    assert (type(record), record.submission_id, record.status) == (Record, "o-m_v1", "pending")
    assert (record.developer_uid, record.submission.generation_params.best_of) == ("dev-1", 2)
    assert client.deploy("o/m", best_of=2, follow_ups=False, idempotency_key="k") == record
    assert code_of(client.deploy, "o/other", idempotency_key="k") == "idempotency_conflict"
    parameters = {"submission_id": "o-m_v1", "follow_ups": False}
    assert site.prefect.runs == {record.flow_run_id: ("deploy", "o-m_v1", parameters)}


def test_resubmit_keeps_the_settings_that_it_is_not_told_to_change(client, site):
    first = site.deploy("m", quantization="w4")
    again = client.resubmit(first, best_of=3, hub_token="a-token")
    kept = again.submission
    assert (again.submission_id, kept.quantization) == ("o-m_v2", "w4")
    assert (again.developer_uid, kept.generation_params.best_of) == ("dev-1", 3)
    assert site.prefect.secrets == {kept.hub_token_block: "a-token"}
    assert code_of(client.resubmit, first, best_off=3) == "unknown_field"
    assert code_of(client.resubmit, first, model_repo="/a/folder") == "hub_only"


def test_show_list_logs_and_replies_read_the_registry(client, site):
    model, pending = site.deploy("m"), client.deploy("o/n").submission_id
    site.registry.journal.log(model, "INFO", "a stage", "Hello.")
    reply = JudgedReply(topic="t", bot_name="B", message="?", reply="!", passed=True, rating=1)
    site.registry.replies.save(
        site.registry.follow_ups.begin(model, "evaluate", "r"), "k", Saved(reply)
    )
    assert client.show(f" {model} ").status == "deployed"
    assert type(client.list()) is Records
    assert [each.submission_id for each in client.list()] == [model, pending]
    assert [each.submission_id for each in client.list("pending")] == [pending]
    assert client.list(developer="dev-2") == client.list(error="cancelled") == []
    assert client.list_briefly() == [each.listed() for each in client.list()]
    assert [each.submission_id for each in client.list_briefly("pending")] == [pending]
    assert code_of(client.list, "gone") == code_of(client.list_briefly, "gone") == "invalid_field"
    assert (client.logs(model)[-1].stage, client.logs(model)[-1].message) == ("a stage", "Hello.")
    assert [each.rating for each in client.replies(model, "t")] == [1]
    assert code_of(client.replies, model, "another") == "topic_not_found"
    assert [each.submission_id for each in client.leaderboard()] == [model]


def test_the_leaderboard_can_leave_out_the_replies(client, site, request):
    reply = JudgedReply(topic="t", bot_name="B", message="?", reply="!", passed=True, rating=1)
    site.score(site.deploy("m"), "t", Score(**FIGURES, judge="j", lowest=[reply]))
    (whole,), (brief,) = client.leaderboard(), client.leaderboard(with_replies=False)
    assert whole.scores["t"].lowest == ([] if "developer" in request.node.name else [reply])
    assert (brief.scores["t"].lowest, brief.scores["t"].score) == ([], 1)


def test_every_verb_refuses_an_unknown_id(client):
    methods = inspect.getmembers(client, inspect.ismethod)
    verbs = [
        v for v, call in methods if v[0] != "_" and "subject" in inspect.signature(call).parameters
    ]
    assert len(verbs) >= 12
    for name in ("nothing_v1", "a/b", "submit"):
        codes = {verb: code_of(getattr(client, verb), name) for verb in verbs}
        assert codes == dict.fromkeys(verbs, "submission_not_found")


def test_only_a_deployed_model_chats_or_is_measured(client, site):
    assert client.chat(site.deploy("m"), "Hi", seed=1).model_output == " I am m."
    pending = client.deploy("o/n")
    for verb in (client.chat, client.evaluate, client.profile, client.deactivate):
        assert code_of(verb, pending) == "wrong_status"


def test_wait_returns_the_record_once_it_has_settled_or_times_out(client, site):
    record, seen = client.deploy("o/m"), []
    with pytest.raises(TimeoutError):
        client.wait(record, timeout=0)

    def finish_later(record):
        seen.append(record.status)
        if len(seen) == 2:
            site.registry.submissions.succeed(Ticket("o-m_v1", 1), "http://e", actor="a flow")

    assert client.wait(record, on_update=finish_later).status == "deployed"
    assert seen == ["pending", "pending", "deployed"]


@pytest.mark.parametrize(
    ("state", "code"), [("CRASHED", "run_crashed"), ("CANCELLED", "cancelled")]
)
def test_a_run_that_dies_without_a_word_is_returned_as_a_failure(client, site, state, code):
    site.prefect.flows = dict.fromkeys(("deploy", "evaluate"), lambda *_, **__: state)
    record = client.wait(client.deploy("o/m"))
    assert (record.status, record.error.code) == ("failed", code)
    assert client.evaluate(site.deploy("n")).follow_ups["evaluate"].error.code == code


def test_wait_outlasts_an_outage_of_prefect(client, site, monkeypatch):
    monkeypatch.setattr(waiting, "_POLLS_PER_RUN_CHECK", 1)
    record, polls = client.deploy("o/m"), []
    site.prefect.states[record.flow_run_id] = "CRASHED"

    def away_for_three_polls(record):
        polls.append(record.status)
        site.prefect.is_down = len(polls) <= 3

    assert client.wait(record, on_update=away_for_three_polls).error.code == "run_crashed"
    assert polls == ["pending"] * 4 + ["failed"]


def test_cancel_stops_what_is_under_way_and_nothing_else(client, site):
    assert client.cancel(client.deploy("o/m")).error.code == "cancelled"
    model = site.deploy("n")
    assert client.cancel(model).status == "deployed"
    assert client.profile(model, wait=False).follow_ups["profile"].state == "queued"
    assert client.cancel(model, "profile").follow_ups["profile"].error.code == "cancelled"
    assert code_of(client.cancel, model, "teardown") == "invalid_field"


def test_deactivate_redeploy_and_teardown_follow_their_runs(client, site):
    def deactivate(_, **parameters):
        site.registry.submissions.move(status=Status.INACTIVE, **parameters)
        return "COMPLETED"

    site.prefect.flows = {"deactivate": deactivate, "teardown": lambda *_, **__: "FAILED"}
    last = client.deactivate(model := site.deploy("m"), "too slow").history[-1]
    assert (last.status, last.actor, last.reason) == ("inactive", "dev-1", "too slow")
    again = client.redeploy(model)
    assert (again.status, again.epoch) == ("pending", 2)
    assert code_of(client.teardown, model) == "run_failed"


def test_evaluate_passes_its_topics_on_and_waits_for_its_run(client, site):
    model = site.deploy("m")

    def finish(record):
        run_id = record.follow_ups["evaluate"].flow_run_id
        site.registry.follow_ups.end(run_id)
        site.prefect.states[run_id] = "COMPLETED"

    record = client.evaluate(model, topics="safety", on_update=finish)
    assert (type(record), record.follow_ups["evaluate"].state) == (Record, "done")
    ((flow, _, parameters),) = site.prefect.runs.values()
    assert (flow, parameters["topics"]) == ("evaluate", ["safety"])
    assert code_of(client.evaluate, model, topics=["safty"]) == "topic_not_found"


def test_a_battle_is_voted_on_and_its_voter_is_voided_restored_and_forgotten(client, site, request):
    if request.node.callspec.params["client"] == "developer":
        assert {code_of(client.battle, "Hi", user_id=1), code_of(client.voters)} == {"forbidden"}
        return
    asked, user = [], "tenant/7"
    site.deploy("x", lambda chat: asked.append(chat) or " I am x.")
    assert code_of(client.battle, "Hi", user_id=user) == "too_few_models"
    site.deploy("y")
    messages = [{"role": "system", "content": "A cook."}, {"role": "user", "content": "Hi"}]
    battle = client.battle("Well?", messages=messages, user_id=user, seed=5)
    said = [each.message for each in asked[0].chat_history]
    assert (asked[0].memory, said, asked[0].seed) == ("A cook.", ["Hi", "Well?"], None)
    assert ({battle.reply_a, battle.reply_b}, battle.model_a) == ({"I am x.", "I am y."}, None)
    assert code_of(client.battle, messages=messages, memory="A vet.") == "invalid_field"
    assert code_of(client.vote, battle, "both") == "invalid_field"
    assert {code_of(client.vote, name, "a") for name in ("none", "a/b")} == {"battle_not_found"}
    assert client.vote(battle.battle_id, "a").model_a == f"o-{battle.reply_a[-2]}_v1"
    assert code_of(client.vote, battle, "b") == "already_voted"

    def battles():
        return client.leaderboard()[0].num_battles

    (voter,) = client.voters()
    assert (voter.votes, voter.weight, battles()) == (1, 1, 1)
    best, other = client.leaderboard()
    assert [each.wins for each in client.head_to_head([other, best.submission_id])] == [0, 1]
    assert [each.rating for each in client.rating_history(best)] == [best.rating]
    assert [run.title for run in client.timeline(best)] == ["Deploy"]
    assert [client.leaderboard(on)[0].styled_battles for on in (False, True)] == [None, 1]
    assert (client.void_voter(user).votes, client.voters()[0].voided, battles()) == (1, True, 0)
    assert (client.restore_voter(voter.voter).votes, battles()) == (1, 1)
    assert code_of(client.void_voter, "nobody") == "voter_not_found"
    assert code_of(client.forget_user, user, "no such key") == "key_not_found"
    assert (client.forget_user(user).votes, client.voters(), battles()) == (1, [], 0)


def test_an_operation_without_a_route_is_refused_through_a_gateway(site):
    client = Client(site.url, site.key("operator", "admin"))
    verbs = (client.auto_deactivate, client.doctor, client.selftest, client.down)
    assert {code_of(verb) for verb in verbs} == {"local_only"}


def test_the_gateway_serves_every_route_that_the_client_calls(site):
    paths = site.caller().get("/openapi.json").json()["paths"]
    assert [r for r in ROUTES.values() if r.method.lower() not in paths.get(r.path, {})] == []


@pytest.mark.parametrize("operation", [submitting.submit, submitting.resubmit])
def test_the_gateways_description_marks_a_hub_token_as_a_password(site, operation):
    route = site.caller().get("/openapi.json").json()["paths"][ROUTES[operation].path]["post"]
    body = route["requestBody"]["content"]["application/json"]["schema"]
    assert body["properties"]["hub_token"].items() >= {("format", "password"), ("writeOnly", True)}


def test_a_developer_can_settle_only_an_ended_run_of_their_own_submission(site):
    theirs = Client(site.url, site.key("dev-2")).deploy("o/theirs")
    own = GatewayBackend(site.url, key := site.key("dev-1"))
    mine = Client(site.url, key).deploy("o/mine")
    site.prefect.states[theirs.flow_run_id] = "CRASHED"
    for run_id in (theirs.flow_run_id, mine.flow_run_id, str(uuid.uuid4())):
        own.call(runs.settle, mine.submission_id, run_id)
    assert {each.status for each in site.registry.records.find()} == {"pending"}
    not_a_run = site.caller("dev-1").get(f"/models/{mine.submission_id}/runs/%3Fa=b")
    assert refusal(not_a_run) == (422, "invalid_field")


@pytest.fixture
def unchecked(monkeypatch):
    """The local side runs preflight first, which tests/flows/test_sharing.py covers."""
    monkeypatch.setattr(checking, "check_all", lambda _, all_, __: [NO_PROBLEMS] * len(all_))


@pytest.mark.usefixtures("unchecked")
def test_sweep_submits_each_combination_once(client, site):
    site.limit(max_active_models=4)
    vary = {"temperature": [0.5, 1, 1.0], "formatter": ["chatml", "vicuna"]}
    records = client.sweep("o/m", vary, best_of=2, follow_ups=False)
    assert (type(records), {each.status for each in records}) == (Records, {"pending"})
    settings = [(r.submission.generation_params, r.changed_settings["formatter"]) for r in records]
    assert [(params.temperature, params.best_of, name) for params, name in settings] == [
        (0.5, 2, "chatml"),
        (0.5, 2, "vicuna"),
        (1, 2, "chatml"),
        (1, 2, "vicuna"),
    ]
    assert [flow for flow, *_ in site.prefect.runs.values()] == ["deploy"] * 4


@pytest.mark.usefixtures("unchecked")
def test_an_idempotency_key_gets_one_sweep(client, site):
    vary = {"top_k": [1, 2, 3]}  # It fills a developer's quota.
    first = client.sweep("o/m", vary, idempotency_key="k")
    assert client.sweep("o/m", vary, idempotency_key="k") == first
    for other in ([1, 2], [1, 2, 3, 4], [3, 2, 1]):
        code = code_of(client.sweep, "o/m", {"top_k": other}, idempotency_key="k")
        assert code == "idempotency_conflict"
    assert len(client.list()) == len(site.prefect.runs) == 3


@pytest.mark.parametrize(
    ("vary", "code", "said"),
    [
        ({"temperature": [1, -1], "top_k": [1, 2]}, "invalid_field", "temperature=-1 top_k=1: "),
        ({"temprature": [1]}, "unknown_field", "temprature"),
        ({"top_k": range(1, 9), "best_of": range(1, 10)}, "invalid_field", "64 .* has 72"),
        ({"top_k": []}, "invalid_field", "has 0"),
        ({}, "invalid_field", "has 0"),
        (None, "invalid_field", "has 0"),
        ({"top_k": [1, 2], "generation_params.top_k": [3]}, "invalid_field", "twice"),
        ({"formatter": "chatml"}, "invalid_field", "not a list"),
    ],
)
def test_a_sweep_with_one_mistake_submits_nothing(client, site, vary, code, said):
    with pytest.raises(AuditionError, match=said) as refused:
        client.sweep("o/m", vary)
    assert (refused.value.code, len(refused.value.problems)) == (code, 1)
    assert (client.list(), site.prefect.runs) == ([], {})


def test_a_developers_sweep_keeps_to_their_quota_and_their_rights(site):
    developer = Client(site.url, site.key("dev-1"))
    for vary, code in (
        ({"top_k": [1, 2, 3, 4]}, "too_many_models"),
        ({"developer_uid": ["dev-1", "dev-2"]}, "forbidden"),
        ({"model_repo": ["o/m", "/a/folder"]}, "hub_only"),
    ):
        assert code_of(developer.sweep, "o/m", vary) == code
    assert developer.list() == []


def test_compare_gives_each_reply_in_order_and_one_failure_costs_no_other(client, site):
    x, y, pending = site.deploy("x"), site.deploy("y"), client.deploy("o/n")
    replies = client.compare([y, pending, x, y], "Hi")
    assert [(r.submission_id, r.model_output, r.error and r.error.code) for r in replies] == [
        (y, " I am y.", None),
        ("o-n_v1", None, "wrong_status"),
        (x, " I am x.", None),
    ]
    assert code_of(client.compare, [x, "nothing_v1"], "Hi") == "submission_not_found"
    assert code_of(client.compare, [f"m_v{n}" for n in range(65)], "Hi") == "invalid_field"


def test_a_chat_wakes_a_parked_model_and_waits_for_it(client, site, monkeypatch):
    x, y = site.deploy("x"), site.deploy("y")
    site.park(x)
    assert [each.state for each in client.services()] == ["parked", "running"]
    monkeypatch.setattr(waking, "stop_after_delay", lambda _: lambda _: True)
    assert code_of(client.chat, x, "Hi") == "waking"
    monkeypatch.setattr(
        waking, "stop_after_delay", lambda _: lambda tries: tries.attempt_number > 1
    )
    monkeypatch.setattr(waking, "wait_fixed", lambda _: lambda _: site.wake_if_wanted() or 0)
    assert client.chat(x, "Hi").model_output == " I am x."
    site.park(x)
    assert [each.model_output for each in client.compare([x, y], "Hi")] == [" I am x.", " I am y."]
    assert sum(site.services[y].asked.values()) == 1


def test_a_developer_sees_only_their_own_share_of_the_services(site):
    tickets = [
        site.registry.submissions.register(Submission(model_repo="o/m"), actor=name)
        for name in ("dev-1", "dev-2", "dev-2")
    ]
    for ticket, service in zip(tickets, ("shared", "shared", "theirs"), strict=True):
        serve(site.registry, ticket, service)

    def seen_by(*key):
        return {each.id: each.submissions for each in Client(site.url, site.key(*key)).services()}

    assert seen_by("dev-1") == {"shared": ["o-m_v1"]}
    assert seen_by("root", "admin") == {"shared": ["o-m_v1", "o-m_v2"], "theirs": ["o-m_v3"]}
