"""A developer's list of models, each one's pages, and chats with them."""

import re
from datetime import timedelta

from playwright.sync_api import expect

from audition.base.errors import PermanentError
from audition.prompting.chat import Candidate, Reply
from audition.records import JudgedReply, Status
from audition.records.measurements import LoadLevel, Profile
from audition.registry.tables import now, votes
from audition.scoring.shares import tally
from audition.scoring.topic import shipped_endings
from audition.submission import Submission
from tests.support.browser import NEEDS_CHROMIUM
from tests.support.services import serve
from tests.web.pages.looking import MARKUP, confirm, look_at, press, send, sign_in

pytestmark = NEEDS_CHROMIUM


class Ranking:
    async def reply(self, request, caller, on_text):
        candidates = [
            Candidate(text=" *nods* The best.", score=1.5, finish_reason="stop"),
            Candidate(text=MARKUP, score=-0.25, finish_reason="length"),
        ]
        prompt = " | ".join(each.message for each in request.chat_history)
        return Reply(model_input=prompt, model_output=candidates[0].text, candidates=candidates)


def register(site, name="m"):
    submission = Submission(model_repo=f"o/{name}")
    return site.registry.submissions.register(submission, actor="dev-1", remote=True)


def started(site):
    return [(flow, name) for flow, name, _ in site.prefect.runs.values()]


def test_the_page_follows_a_deploy_until_it_fails_and_is_redeployed(site, page):
    ticket, journal = register(site), site.registry.journal
    sign_in(page, site, "dev-1")
    page.get_by_role("link", name="o-m_v1").click()
    page.get_by_text("Every setting").click()
    for stage in ("preflight", "convert", "download"):
        journal.begin_stage(ticket, stage, 1)
        journal.log("o-m_v1", "INFO", stage, f"Began {stage}. {MARKUP}")
    journal.update_stage(ticket, "preflight", state="done")
    journal.update_stage(ticket, "download", done=1, total=4)
    part = page.locator(".stages .part")
    expect(part).to_have_text(re.compile(r"download\s+running, 25%\s+(?!0\.0 s)[\d.]+ s"))
    expect(page.locator("#entries li").first).to_contain_text(
        f"UTC download Began download. {MARKUP}"
    )
    expect(page.locator("#settings")).to_be_visible()
    look_at(page, "submission-pending")

    error = PermanentError("hub_unavailable", f"The Hub said {MARKUP}.", "Try `this`.")
    journal.close_stages(ticket)
    site.registry.submissions.fail(ticket, error.failure, actor="flow")
    expect(page.locator("#failure")).to_contain_text(f"The Hub said {MARKUP}. Try this.")
    look_at(page, "submission-failed")
    confirm(page, "Redeploy")
    expect(page.locator("#state .status")).to_have_text("pending")
    expect(page.locator("#timeline summary b")).to_have_text(["Redeploy", "Deploy"])
    serve(site.registry, site.registry.submissions.ticket_of_run(next(iter(site.prefect.runs))))
    expect(page.locator("#state .status")).to_have_text("deployed")
    page.get_by_role("link", name="Log", exact=True).click()
    page.get_by_label("Search the log").fill("began convert")
    press(page, "Search")
    expect(page.locator("#entries li")).to_have_count(1)
    look_at(page, "submission-log")


def test_the_page_shows_what_was_measured_and_asks_before_it_acts(site, page):
    model = site.deploy("m", model_name=MARKUP, formatter={"prompt_template": MARKUP + "{prompt}"})
    site.deploy("rival", developer="dev-2")
    bot_name, message = min(shipped_endings())
    said = {"bot_name": bot_name, "message": message, "reply": MARKUP, "reason": MARKUP}
    reply = JudgedReply(topic="safety", passed=False, rating=0, **said)
    site.score(model, "safety", tally([reply], "a judge"))
    levels = [
        LoadLevel(concurrency=n, throughput=n**0.5, mean=n, p50=n, p90=2 * n, requests=9)
        for n in (1, 2, 4)
    ]
    profile = Profile(levels=levels, latency_target=3, throughput_at_target=1.7, timestamp=now())
    lease = site.registry.follow_ups.begin(model, "profile", "run")
    site.registry.results.save(lease, "profile", profile)
    app = site.caller("app", "voter")
    for days in range(6, 0, -1):
        battle = app.post("/battles", json={"user_id": days}).json()["battle_id"]
        app.post(f"/battles/{battle}/vote", json={"winner": "a"})
        earlier = votes.update().filter_by(battle_id=battle)
        site.registry.database.write(earlier.values(timestamp=now() - timedelta(days=days)))

    sign_in(page, site, "dev-1")
    expect(page.locator(".rows li")).to_contain_text([MARKUP])
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("#figures li")).to_contain_text(["6 battles", "Safety"])
    for plot in ("Rating over time", "Latency against throughput"):
        expect(page.get_by_role("img", name=plot)).to_be_visible()
    page.locator("#lowest summary").click()
    expect(page.locator("blockquote")).to_contain_text(MARKUP)
    look_at(page, "submission")
    page.get_by_role("link", name="Rating", exact=True).click()
    expect(page.locator(".levels tr")).to_have_count(1 + 6)
    look_at(page, "submission-ratings")
    page.go_back()

    press(page, "Tear down")
    look_at(page, "submission-question")
    page.keyboard.press("Enter")
    confirm(page, "Deactivate")
    expect(page.get_by_role("button", name="Deactivate…")).to_be_visible()
    assert started(site) == [("deactivate", model)]
    site.registry.submissions.move(model, Status.INACTIVE, actor="dev-1", reason="deactivated")
    expect(page.get_by_role("button", name="Redeploy")).to_be_visible()
    confirm(page, "Tear down")
    expect(page.get_by_role("button", name="Tear down…")).to_be_visible()
    for status in (Status.TEARING_DOWN, Status.TORNDOWN):
        site.registry.submissions.move(model, status, actor="dev-1", reason="teardown")
    expect(page.locator("#actions > *")).to_have_text(["Resubmit", "Change or sweep"])
    look_at(page, "submission-torndown")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/resubmit", lose_the_answer, times=1)
    confirm(page, "Resubmit")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    confirm(page, "Resubmit")
    expect(page).to_have_url(f"{site.url}/submissions/o-m_v2")
    assert started(site)[1:] == [("teardown", model), ("deploy", "o-m_v2")]


def test_a_chat_shows_the_ranked_candidates_and_models_are_compared(site, page):
    model, other = site.deploy("m"), site.deploy("m", generation_params={"temperature": 0.5})
    site.kill(site.deploy("dead"))
    site.services[model].replier = Ranking()
    sign_in(page, site, "dev-1")
    page.goto(f"/submissions/{model}/chat")
    press(page, "Sprocket")
    site.park(model)
    send(page, "Hello")
    expect(page.get_by_role("status")).to_contain_text("waking up")
    site.wake_if_wanted()
    expect(page.locator(".candidates li")).to_contain_text(["1.500", f"-0.250{MARKUP}cut at"])
    expect(page.locator(".turn h2")).to_have_text("Sprocket")
    look_at(page, "chat")

    page.get_by_role("link", name="My models").click()
    page.wait_for_url("**/submissions")
    for box in page.get_by_role("checkbox").all():
        box.check()
    look_at(page, "submissions")
    press(page, "Compare 3")
    page.wait_for_url("**/compare?*")
    send(page, "One")
    cards = page.locator(".turn article")
    expect(cards).to_contain_text(["o-dead_v1", f"{other}temperature=0.5I am m.", "The best."])
    expect(cards.first.locator(".problem")).to_contain_text("stopped answering")
    look_at(page, "compare")
    press(page, "Go on from this one instead")
    send(page, "Two")
    expect(page.locator(".turn pre").last).to_have_text("One | *nods* The best. | Two")
