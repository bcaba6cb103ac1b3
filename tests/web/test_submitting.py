import pytest

from audition.base.errors import TransientError
from audition.operations import stopping
from audition.records import Status
from audition.submission import Submission
from tests.arena.test_battles import at_once
from tests.support.gateway import refusal
from tests.web.databases import on_both_databases


def submit(caller, key=None, **fields):
    headers = {"Idempotency-Key": key} if key else {}
    return caller.post("/models/submit", json={"model_repo": "o/m"} | fields, headers=headers)


def test_an_idempotency_key_gets_one_submission_and_one_run_for_each_developer(site):
    first, second = site.caller("dev-1"), site.caller("dev-2")
    ids = [submit(caller, "k").json()["submission_id"] for caller in (first, first, second)]
    assert ids == ["o-m_v1", "o-m_v1", "o-m_v2"]
    assert refusal(submit(first, "k", quantization="w4")) == (409, "idempotency_conflict")
    assert [name for _, name, _ in site.prefect.runs.values()] == ["o-m_v1", "o-m_v2"]


@on_both_databases
def test_a_sweep_that_is_sent_several_times_at_once_is_made_once(site):
    def sweep(caller):
        body = {"model_repo": "o/m", "vary": {"top_k": [1, 2, 3]}}
        return caller.post("/models/sweep", json=body, headers={"Idempotency-Key": "k"})

    answers = at_once(sweep, [site.caller("dev-1") for _ in range(4)])
    ids = {tuple(each["submission_id"] for each in answer.json()) for answer in answers}
    assert ids == {("o-m_v1", "o-m_v2", "o-m_v3")}
    assert sweep(site.caller("dev-2")).json()[0]["submission_id"] == "o-m_v4"


def test_a_hub_token_goes_only_into_its_developers_secret(site, tmp_path):
    token, owner = "a-private-token", site.caller("dev-1")
    answer = submit(owner, hub_token=token)
    block = answer.json()["submission"]["hub_token_block"]
    assert site.prefect.secrets == {block: token}
    mistyped = submit(owner, hub_token=[token])
    assert mistyped.status_code == 422
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("registry.db*"))
    assert token not in f"{answer.text} {mistyped.text} {site.prefect.runs} {stored}"

    assert submit(owner, hub_token_block=block).status_code == 202
    for stranger in (site.caller("dev-2"), site.caller("operator", "admin")):
        assert refusal(submit(stranger, hub_token_block=block)) == (403, "forbidden")
    assert refusal(submit(site.caller("dev-2"), developer_uid="dev-1")) == (403, "forbidden")


@pytest.mark.parametrize("field", ["model_repo", "reward_repo"])
def test_only_hub_repos_are_taken_even_from_an_admin(site, field, tmp_path):
    admin, model = site.caller("operator", "admin"), site.deploy("m")
    for place in (str(tmp_path), "./m", "../m", "~/m", f"file://{tmp_path}", "s3://bucket/key"):
        assert submit(admin, **{field: place}).status_code == 422, place
        resubmitted = admin.post(f"/models/{model}/resubmit", json={"changes": {field: place}})
        assert resubmitted.status_code == 422, place
    assert (len(site.registry.records.find()), site.prefect.runs) == (1, {})


@on_both_databases
def test_racing_submissions_and_redeploys_keep_within_the_active_limit(site):
    site.limit(max_active_models=2)
    stopped = site.deploy("stopped")
    site.registry.submissions.move(
        stopped, Status.INACTIVE, actor="me", reason="a test", by_owner=True
    )
    callers = [site.caller("dev-1") for _ in range(6)]
    answers = sorted(answer.status_code for answer in at_once(submit, callers))
    assert answers == [202, 202, 409, 409, 409, 409]
    for verb in ("redeploy", "resubmit"):
        assert refusal(callers[0].post(f"/models/{stopped}/{verb}")) == (409, "too_many_models")
    assert submit(site.caller("dev-2")).status_code == 202


def test_a_developer_cannot_borrow_the_operators_access_or_redraw_a_score(site):
    submission = Submission(model_repo="o/private", developer_uid="dev-1")
    theirs = site.registry.submissions.register(submission, actor="operator").submission_id
    developer, path = site.caller("dev-1"), f"/models/{site.deploy('m')}/evaluate"
    assert refusal(developer.post(f"/models/{theirs}/redeploy")) == (403, "forbidden")
    again = developer.post(f"/models/{theirs}/resubmit").json()["submission_id"]
    assert site.registry.submissions.is_remote(again)
    for body in ({"fresh": True}, {"samples": 1}):
        assert refusal(developer.post(path, json=body)) == (403, "forbidden")
    assert [developer.post(path).status_code for _ in range(2)] == [202, 202]
    assert [flow for flow, *_ in site.prefect.runs.values()] == ["deploy", "evaluate"]


def test_cancelling_a_submission_that_never_got_its_run_fails_it(site, monkeypatch):
    monkeypatch.setattr(stopping, "_RUN_SECONDS", 0)
    ticket = site.registry.submissions.register(Submission(model_repo="o/m"), actor="dev-1")
    site.caller("dev-1").post(f"/models/{ticket.submission_id}/cancel")
    assert site.registry.records.get(ticket.submission_id).error.code == "cancelled"


def test_without_prefect_chat_and_votes_go_on_and_nothing_is_registered(site):
    model, _ = site.deploy("a"), site.deploy("b")
    developer, voter = site.caller("dev-1"), site.caller("app", "voter")
    assert voter.post("/battles", json={"user_id": "u"}).is_success
    site.prefect.is_down = True
    refused = submit(developer)
    assert refusal(refused) == (503, "prefect_unavailable")
    assert site.prefect.url not in refused.text
    assert len(site.registry.records.find()) == 2
    assert developer.post(f"/models/{model}/chat").json()["model_output"] == " I am a."
    assert voter.post("/battles", json={"user_id": "u"}).is_success


@pytest.mark.parametrize("verb", ["redeploy", "deactivate", "teardown", "evaluate", "profile"])
def test_a_verb_that_cannot_start_its_run_leaves_the_model_as_it_was(site, verb, monkeypatch):
    def timed_out(*_, **__):
        raise TransientError("prefect_unavailable", "Its database is locked.", "Try again.")

    monkeypatch.setattr(site.prefect, "start_run", timed_out)
    before = site.registry.records.get(model := site.deploy("m"))
    answer = site.caller("dev-1").post(f"/models/{model}/{verb}")
    assert refusal(answer) == (503, "prefect_unavailable")
    assert site.registry.records.get(model) == before


@pytest.mark.parametrize(
    ("stoppers", "may_redeploy"),
    [
        (["developer"], True),
        (["admin"], False),
        (["admin", "developer"], False),
        (["developer", "admin"], False),
    ],
)
def test_only_an_admin_undoes_an_admins_deactivation(site, stoppers, may_redeploy):
    model = site.deploy("m")
    for role in stoppers:  # Under one name, so that only the role tells them apart.
        site.caller("dev-1", role).post(f"/models/{model}/deactivate")
        *_, (_, _, parameters) = site.prefect.runs.values()
        site.registry.submissions.move(status=Status.INACTIVE, **parameters)
    answer = site.caller("dev-1").post(f"/models/{model}/redeploy")
    assert answer.status_code == (202 if may_redeploy else 403)
    if not may_redeploy:
        assert len(site.prefect.runs) == len(stoppers)
        assert site.caller("operator", "admin").post(f"/models/{model}/redeploy").status_code == 202
