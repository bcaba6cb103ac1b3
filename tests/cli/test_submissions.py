"""The commands that take ids, on a home and through a gateway. Prefect only takes notes."""

import json

import pytest

from audition import Client
from audition.client.gateway import GatewayBackend
from audition.operations import waiting
from audition.operations.context import Actor, Context
from audition.prompting.chat import Reply
from audition.records import Status
from audition.registry import Ticket
from audition.submission import Submission


@pytest.fixture(params=["local", "developer"])
def site(request, site, monkeypatch):
    for backend in (Context, GatewayBackend):
        monkeypatch.setattr(backend, "poll_seconds", 0.01)
    monkeypatch.setattr(waiting, "_REPORT_SECONDS", 0)
    site.limit(requests_per_minute=10**6, max_active_models=100)
    if request.param == "local":
        monkeypatch.setattr(Context, "of_operator", lambda _: site.gateway.context(Actor("dev-1")))
    else:
        monkeypatch.setenv("AUDITION_GATEWAY_URL", site.url)
        monkeypatch.setenv("AUDITION_API_KEY", site.key("dev-1"))

    def teardown(_, **parameters):
        for status in (Status.TEARING_DOWN, Status.TORNDOWN):
            site.registry.submissions.move(status=status, **parameters)
        return "COMPLETED"

    site.prefect.flows["teardown"] = teardown
    return site


through_a_gateway = pytest.mark.parametrize("site", ["developer"], indirect=True)
locally = pytest.mark.parametrize("site", ["local"], indirect=True)


def add(site, repo, developer="dev-1", **fields):
    """Register a submission as deployed, with no service."""
    submission = Submission(model_repo=f"o/{repo}", **fields)
    ticket = site.registry.submissions.register(submission, actor=developer, remote=True)
    site.registry.submissions.succeed(ticket, "http://127.0.0.1:1/none", actor=developer)
    return ticket.submission_id


def statuses(site):
    return [record.status for record in site.registry.records.find()]


def test_a_prefix_or_a_name_stands_for_an_id(audition, site):
    first, second = site.deploy("first", model_name="Ada 2"), add(site, "second")
    for name, meant in (("o-f", first), ("Ada 2", first), ("o-sec", second)):
        assert json.loads(audition("show", name, "--json")[1])["submission_id"] == meant
    assert audition("chat", "Ada 2", "Hi")[1].startswith("Bot: I am first.")
    assert [audition(verb, "o-f")[0] for verb in ("logs", "replies", "cancel")] == [0, 0, 0]
    status, _, err = audition("show", "o-")
    assert (status, first in err, second in err) == (2, True, True)
    assert f"Did you mean {first}?" in audition("show", "ada2")[2]


@through_a_gateway
def test_anothers_submissions_are_neither_named_nor_in_the_way(audition, site):
    mine = add(site, "model-a", model_name="best")
    add(site, "model-b", "dev-2", model_name="best", generation_params={"temperature": 0.123})
    for name in ("best", "o-model"):
        assert json.loads(audition("show", name, "--json")[1])["submission_id"] == mine
    status, out, err = audition("teardown", "o-model-b")
    assert (status, "o-model-b_v1" in out + err) == (2, False)
    assert [each.submission_id for each in Client().names()] == [mine]
    assert "0.123" not in audition("leaderboard", "--json")[1]
    assert "0.123" in site.caller("operator", "admin").get("/leaderboard").text


def test_a_repeated_teardown_does_not_move_on_to_a_namesake(audition, site):
    first = add(site, "m", model_name="ada")
    assert audition("teardown", "ada")[:2] == audition("teardown", "ada")[:2]
    second = add(site, "m", model_name="ada")
    status, _, err = audition("teardown", "ada")
    assert (status, f"{second} (deployed), {first} (torndown)" in err) == (2, True)
    assert statuses(site) == ["torndown", "deployed"]


@pytest.mark.parametrize("wrong", ["", "nothing"])
def test_no_id_is_acted_on_until_all_are_known(audition, site, wrong):
    status, out, _ = audition("teardown", add(site, "m"), wrong, "--json")
    assert (status, json.loads(out)["error"]["code"]) == (2, "submission_not_found")
    assert site.prefect.runs == {}


def test_several_ids_go_on_past_a_failure_and_print_a_list(audition, site):
    a, b, c = (add(site, name) for name in "abc")
    works = site.prefect.flows["teardown"]
    site.prefect.flows["teardown"] = lambda run, **given: (
        "CRASHED" if given["submission_id"] == b else works(run, **given)
    )
    status, out, _ = audition("teardown", a, b, c, "o-a", "--json")
    first, failed, last = json.loads(out)
    assert (status, first["status"], last["status"]) == (1, "torndown", "torndown")
    assert (failed["submission_id"], failed["error"]["code"]) == (b, "run_failed")
    assert json.loads(audition("teardown", a, "--json")[1]) == first
    assert audition("teardown", a, c)[:2] == (0, f"{a} is torndown.\n{c} is torndown.\n")
    status, out, _ = audition("redeploy", a, b, "--no-wait", "--json")
    assert (status, [each.get("status") for each in json.loads(out)]) == (2, [None, "pending"])


def test_list_shows_torn_down_ones_only_when_asked(audition, site):
    gone, here = add(site, "gone"), add(site, "here")
    audition("teardown", gone)

    def listed(*options):
        return [r["submission_id"] for r in json.loads(audition("list", "--json", *options)[1])]

    assert listed() == [here]
    assert (listed("--all"), listed("--status", "torndown")) == ([gone, here], [gone])
    assert len(site.caller("dev-1").get("/models/").json()) == 2


def test_list_refuses_a_misspelt_error_code_and_not_one_that_is_unused(audition, site):
    status, _, err = audition("list", "--error", "repo_notfound")
    assert (status, "Did you mean repo_not_found?" in err) == (2, True)
    assert audition("list", "--error", "repo_not_found", "--json")[:2] == (0, "[]\n")


def test_variants_show_their_name_and_the_settings_that_differ(audition, site):
    plain = add(site, "m", generation_params={"temperature": 1.0})
    assert "SETTINGS" not in audition("list")[1]
    params = {"temperature": 0.7, "best_of": 4}
    variant = add(site, "m", model_name="cool", formatter="chatml", generation_params=params)
    for command in (["list"], ["leaderboard"], ["show", plain, variant]):
        before, _, after = audition(*command)[1].partition(variant)
        assert ("=" in before, "cool" in after) == (False, True)
        assert "formatter=chatml temperature=0.7 best_of=4\n" in after


@locally
def test_two_custom_formatters_do_not_look_the_same(site):
    for template in ("A:", "B:"):
        add(site, "m", formatter={"response_template": template})
    assert len({record.summary()["settings"] for record in Client().list()}) == 2


@through_a_gateway
def test_a_developer_is_not_shown_the_folder_of_a_reward_model(audition, site):
    model = add(site, "m", reward_repo="/srv/top secret/judge")
    for command in (["show", model], ["leaderboard"]):
        out = audition(*command, "--json")[1]
        assert ("secret" in out, "/[hidden]/judge" in out) == (False, True)


@through_a_gateway
def test_the_list_shows_a_developer_no_folder(audition, site):
    submission = Submission(model_repo="/srv/top secret/m", reward_repo="/srv/top secret/judge")
    site.registry.submissions.register(submission, actor="dev-1")
    out = audition("list")[1]
    assert ("secret" in out, out.count("/[hidden]/")) == (False, 2)


def test_the_choice_of_follow_ups_is_kept_until_a_redeploy_changes_it(audition, site):
    def choice(*command):
        record = json.loads(audition(*command, "--no-wait", "--json")[1])
        ticket = Ticket(record["submission_id"], record["epoch"])
        site.registry.submissions.succeed(ticket, "http://e", actor="a flow")
        return record["wants_follow_ups"]

    assert choice("deploy", "o/m", "--no-follow-ups") is False
    assert choice("redeploy", "o-m") is False
    assert choice("redeploy", "o-m", "--follow-ups") is True
    assert choice("redeploy", "o-m") is True
    assert choice("redeploy", "o-m", "--no-follow-ups") is False


def test_cancel_names_what_is_running_and_its_advice_works(audition, site):
    model = add(site, "m")
    Client().evaluate(model, wait=False)
    advice = audition("cancel", model)[1].split("`")[1]
    assert advice == f"audition cancel {model} --flow evaluate"
    assert audition(*advice.split()[1:])[1].startswith(f"The evaluate of {model} is cancelled.")


def test_ctrl_c_in_a_deploy_gives_the_command_that_goes_on(audition, site, monkeypatch):
    wait = Client.wait

    def interrupted(client, subject, on_update=None):
        if on_update:
            raise KeyboardInterrupt
        return wait(client, subject)

    monkeypatch.setattr(Client, "wait", interrupted)
    status, out, _ = audition("deploy", "o/m", "--json")
    error = json.loads(out)["error"]
    assert (status, error["code"], statuses(site)) == (130, "cancelled", ["failed"])
    assert error["fix"].split("`")[1] == "audition redeploy o-m_v1"
    assert audition("redeploy", "o-m_v1", "--no-wait")[0] == 0


@pytest.mark.parametrize("is_back", [False, True])
def test_a_deactivate_that_loses_to_a_redeploy_is_refused_as_wrong_status(audition, site, is_back):
    def overtaken(_, submission_id, **__):
        ticket = site.registry.submissions.reopen(submission_id, actor="another")
        if is_back:
            site.registry.submissions.succeed(ticket, "http://e", actor="a flow")
        return "FAILED"

    def code(flow, model):
        site.prefect.flows["deactivate"] = flow
        return json.loads(audition("deactivate", model, "--json")[1])["error"]["code"]

    assert code(overtaken, add(site, "m")) == "wrong_status"
    assert code(lambda *_, **__: "CRASHED", add(site, "n")) == "run_failed"


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@through_a_gateway
def test_a_chat_of_4000_turns_reaches_the_model(audition, site, tmp_path, suffix):
    model = site.deploy("m", lambda chat: f" {len(chat.chat_history)} turns.")
    turns = [{"sender": ("User", "Bot")[n % 2], "message": "Hi"} for n in range(4000)]
    comment = "# Not JSON.\n" if suffix == "yaml" else ""
    (file := tmp_path / f"chat.{suffix}").write_text(comment + json.dumps({"chat_history": turns}))
    assert audition("chat", model, "--request", file)[1].startswith("Bot: 4000 turns.")
    messages = [{"role": "user", "content": "Hi"}] * 4000
    body = {"model": model, "messages": messages}
    assert "4000 turns." in site.caller("dev-1").post("/v1/chat/completions", json=body).text


@through_a_gateway
def test_a_message_that_is_not_a_number_is_refused_and_a_number_is_text(site):
    model, caller = (
        site.deploy("m", lambda chat: chat.chat_history[0].message),
        site.caller("dev-1"),
    )

    def answer(*values):
        turns = ",".join(f'{{"sender": "User", "message": {value}}}' for value in values)
        return caller.post(f"/models/{model}/chat", content=f'{{"chat_history": [{turns}]}}').json()

    for value in ("NaN", "-Infinity", "1e999"):
        assert answer(value)["error"]["code"] == "invalid_field"
    assert answer("42")["model_output"] == "42"
    assert len(answer(*["NaN"] * 4000)["error"]["problems"]) == 100


@locally
def test_a_reply_that_is_cut_off_is_marked(audition, site, monkeypatch):
    candidates = [
        {"text": "And th", "score": 2, "finish_reason": "length"},
        {"text": "Yes.", "score": 1, "finish_reason": "stop"},
    ]
    reply = Reply(
        model_input="", model_output="And th", candidates=candidates, finish_reason="length"
    )
    monkeypatch.setattr(Client, "chat", lambda *_, **__: reply)
    _, out, err = audition("chat", add(site, "m"), "Hi")
    assert [line.split()[1] for line in out.splitlines()[-2:]] == ["length", "stop"]
    assert "trim_to_sentence" in err
