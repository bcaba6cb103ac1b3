"""Checks, previews and pasted files, through the gateway. tests/flows has the real flow."""

import uuid
from functools import partial

import pytest
from transformers import AutoTokenizer

from audition import Client
from audition.base.errors import TransientError
from audition.client.gateway import GatewayBackend
from audition.submission import read_source
from tests.arena.test_battles import at_once
from tests.support.checks import run_checks_on
from tests.support.gateway import code_of, refusal
from tests.support.models import save, tiny

CHAT = {"memory": "A pirate.", "chat_history": [{"sender": "User", "message": "See /usr/bin/env"}]}
TURNS = [
    {"role": "system", "content": "A pirate."},
    {"role": "user", "content": "See /usr/bin/env"},
]


@pytest.fixture(scope="module")
def folder(hub, tmp_path_factory):
    folder = save(tiny(), tmp_path_factory.mktemp("checked"))
    hub.publish("checked/model", folder)
    return folder


def check(caller, **fields):
    return caller.post("/models/check", json={"model_repo": "o/m"} | fields)


def progress(caller, started):
    return caller.get(f"/models/checks/{started.json()['check_id']}")


def preview(caller, check_id=None, **fields):
    submission = {"model_repo": "checked/model"} | fields
    body = {"submission": submission, "request": CHAT, "check_id": check_id}
    return caller.post("/models/preview", json=body)


def test_a_check_refuses_at_once_what_a_submission_would(site):
    developer = site.caller("dev-1")
    for fields, expected in [
        ({"quantization": "w3"}, (422, "invalid_field")),
        ({"model_repo": "/a/folder"}, (422, "hub_only")),
        ({"hub_token": "two words"}, (422, "hub_token_invalid")),
        ({"developer_uid": "dev-2"}, (403, "forbidden")),
        ({"hub_token_block": "the-operators"}, (403, "forbidden")),
        ({"vary": {"hub_token_block": ["the-operators"]}}, (403, "forbidden")),
        ({"vary": {"reward_repo": ["/a/folder"]}}, (422, "hub_only")),
    ]:
        assert refusal(check(developer, **fields)) == expected
    assert site.prefect.runs == {}
    assert check(developer, follow_ups=False, vary={"top_k": [1, 2]}).status_code == 202
    assert site.registry.records.find() == []


def test_a_checks_token_has_a_block_of_its_own_which_goes_if_no_run_starts(site, monkeypatch):
    developer = site.caller("dev-1")
    developer.post("/models/submit", json={"model_repo": "o/m", "hub_token": "the-good-one"})
    check(developer, hub_token="the-wrong-one")
    assert sorted(site.prefect.secrets.values()) == ["the-good-one", "the-wrong-one"]
    assert "the-wrong-one" not in str(site.prefect.runs)

    def timed_out(*_):
        raise TransientError("prefect_unavailable", "Its database is locked.", "Try again.")

    monkeypatch.setattr(site.prefect, "start_run", timed_out)
    assert check(developer, hub_token="a-third").status_code == 503
    assert "a-third" not in site.prefect.secrets.values()


def test_a_developer_has_three_checks_under_way_at_most(site):
    callers = [site.caller("dev-1") for _ in range(5)]
    assert sorted(each.status_code for each in at_once(check, callers)) == [202] * 3 + [429] * 2
    assert check(site.caller("dev-2")).status_code == 202
    site.prefect.states[next(iter(site.prefect.runs))] = "COMPLETED"
    assert check(callers[0]).status_code == 202


def test_only_its_starter_and_admins_read_a_check_and_a_crash_is_its_problem(site):
    developer, stranger = site.caller("dev-1"), site.caller("dev-2")
    admin, started = site.caller("operator", "admin"), check(developer)
    assert progress(developer, started).json() == {"state": "running", "report": None}
    site.prefect.states[check_id := started.json()["check_id"]] = "CRASHED"
    for caller in (developer, admin):
        report = progress(caller, started).json()["report"]
        assert (report["ok"], report["problems"][0]["code"]) == (False, "run_crashed")
    assert refusal(progress(stranger, started)) == (404, "check_not_found")
    assert refusal(preview(stranger, check_id, formatter="chatml")) == (404, "check_not_found")
    for other in (uuid.uuid4(), site.prefect.start_run("deploy", "o-m_v1", {})):
        assert refusal(admin.get(f"/models/checks/{other}")) == (404, "check_not_found")


def test_one_check_gives_the_verdict_and_every_later_preview(site, hub, folder):
    run_checks_on(site, hub)
    developer = site.caller("dev-1")
    started = check(developer, model_repo="checked/model")
    report = progress(developer, started).json()["report"]
    assert (report["ok"], report["submission"]["formatter"]) == (True, "tokenizer")
    site.limit(max_active_models=0)
    report = progress(developer, started).json()["report"]
    assert (report["ok"], report["problems"][0]["code"]) == (False, "too_many_models")

    checked = partial(preview, developer, started.json()["check_id"])
    words = AutoTokenizer.from_pretrained(folder)
    text = words.apply_chat_template(TURNS, tokenize=False, add_generation_prompt=True)
    expected = {"model_input": text, "input_tokens": None, "reward_input": None, "notes": []}
    assert checked().json() == expected
    assert checked(formatter="vicuna").json()["model_input"].endswith("env\nASSISTANT:")
    assert "cut" in checked(generation_params={"max_input_tokens": 9}).json()["notes"][0]
    too_long = checked(generation_params={"max_input_tokens": 5000})
    assert refusal(too_long) == (422, "context_exceeded")
    for other in ({"revision": "v2"}, {"model_repo": "o/other"}):
        assert refusal(checked(**other)) == (422, "check_needed")
    assert len(site.prefect.runs) == 1


def test_without_a_check_only_templates_are_previewed(site):
    developer = site.caller("dev-1")
    running = check(developer, model_repo="checked/model").json()["check_id"]
    for check_id in (None, running):
        text = preview(developer, check_id, formatter="vicuna").json()["model_input"]
        assert text == "A pirate.\n\n\n\nUSER: See /usr/bin/env\nASSISTANT:"
        for formatter in (None, "tokenizer"):
            answer = preview(developer, check_id, formatter=formatter)
            assert refusal(answer) == (422, "check_needed")
    wrong = preview(developer, formatter={"bot_template": "Hi"}).json()["error"]
    assert (wrong["code"], "`formatter.bot_template`" in wrong["message"]) == (
        "invalid_field",
        True,
    )
    assert refusal(preview(developer, "../health")) == (422, "invalid_field")


def test_the_client_checks_and_previews_through_a_gateway(site, hub, folder, monkeypatch):
    monkeypatch.setattr(GatewayBackend, "poll_seconds", 0)
    run_checks_on(site, hub)
    client = Client(site.url, site.key("dev-1"))
    assert client.check("checked/model").submission.generation_params.max_input_tokens == 1024
    assert [each.code for each in client.check(folder).problems] == ["hub_only"]
    assert client.preview("checked/model", "Hi").model_input.startswith("<s><|im_start|>user\nHi")
    assert code_of(client.preview, "checked/absent", "Hi") == "repo_not_found"


PAGE = r"""submission_id: o-m_v2
developer_uid: another
formatter: {'memory_template': "{bot_name}'s Persona: {memory}\n####\n", 'bot_template': '{bot_name}: {message}\n'}
reward_formatter: {'response_template': '/a/b/c\n'}
generation_params: {'temperature': 0.5, 'stopping_words': ['\n'], 'best_of': 16}
model_name: o-m_v2
model_repo: o/m
status: torndown
"""  # noqa: E501


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (" o/m\n", {}),
        ("https://huggingface.co/o/m", {}),
        ("hf.co/o/m/tree/v2", {"revision": "v2"}),
        ('{"model_repo":"o/m","formatter":"ChatML"}', {"formatter": "chatml"}),
        ("\ufeffmodel_repo: o/m\r\nrevision: 1.10\r\n", {"revision": "1.10"}),
        ("```yaml\nmodel_repo: o/m\nhub_token_block: anothers\n```", {}),
        (
            "model_repo: o/m\nformatter: tokenizer\ngeneration_params:\n  top_k: 7",
            {"formatter": "tokenizer", "generation_params": {"top_k": 7}},
        ),
    ],
)
def test_pasted_text_gives_only_the_fields_that_it_names(site, text, fields):
    answer = site.caller("dev-1").post("/models/read", json={"text": text})
    assert answer.json()["fields"] == {"model_repo": "o/m"} | fields


def test_a_pasted_page_can_be_submitted_and_means_what_its_file_does(site, tmp_path):
    developer = site.caller("dev-1")
    read = developer.post("/models/read", json={"text": PAGE}).json()
    assert read["fields"]["formatter"] == "pygmalion"
    assert "`developer_uid`" in read["notes"][-1]
    record = developer.post("/models/submit", json=read["fields"]).json()
    (file := tmp_path / "page.yaml").write_text(PAGE)
    expected = read_source(file, {"developer_uid": None}).submission
    assert site.registry.submissions.submitted(record["submission_id"]) == expected
    for text, code in [
        (str(file), "hub_only"),
        (f"model_repo: {tmp_path}", "hub_only"),
        ("s3://bucket/key", "hub_only"),
        ("", "file_malformed"),
        ("model_repo: [o/m", "file_malformed"),
        ("model_repo: o/m\ntemperature: 1", "unknown_field"),
    ]:
        assert refusal(developer.post("/models/read", json={"text": text})) == (422, code)
