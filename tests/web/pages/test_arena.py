"""The arena, as a voter meets it."""

import json
import re
import threading
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from audition.characters.refusals import MAX_CARD_BYTES
from audition.registry.access_tables import sessions
from audition.registry.tables import now, votes
from tests.support.browser import NEEDS_CHROMIUM
from tests.support.cards import card, encoded, png
from tests.web.pages.looking import MARKUP, look_at, press, send, sign_in

pytestmark = NEEDS_CHROMIUM


@pytest.fixture
def asked(site):
    """The requests that the first of two models gets."""
    asked = []
    site.deploy("witty", lambda request: asked.append(request) or "*bows* At your service.")
    site.deploy("dull")
    return asked


def history(request):
    return [(each.sender, each.message) for each in request.chat_history]


def cast(site):
    return [row.winner for row in site.registry.database.rows(votes.select().order_by("number"))]


def vote_for(page, text):
    turn = page.locator(".turn").last
    side = turn.locator("article", has_text=text).locator(".side").inner_text()[-1]
    press(page, f"{side} is better")
    expect(turn.locator(".chosen")).to_contain_text(text)


def load_card(page, content):
    file = {"name": "card.png", "mimeType": "image/png", "buffer": content}
    page.get_by_label("Load a character card").set_input_files(file)


def test_a_voter_chats_and_votes_by_keyboard_alone(site, asked, page):
    page.goto("/")
    page.keyboard.type(f" {site.url}/sign-in#key={site.key('Ada', 'voter')}\n")
    expect(page.get_by_label("Your message")).to_be_focused()
    page.wait_for_load_state()
    page.keyboard.type("Good evening\n")
    expect(page.get_by_role("button", name="Tie")).to_be_visible()
    assert "_v1" not in page.content() + page.evaluate("JSON.stringify(localStorage)")
    page.keyboard.type("And 1 more thing\n")
    expect(page.get_by_role("status")).to_contain_text("Vote first")
    look_at(page, "arena-vote")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".chosen")).to_contain_text(re.compile(r"Model B.*_v1.*Your pick"))
    expect(page.get_by_label("Your message")).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Tie")).to_be_visible()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    page.keyboard.press("2")
    expect(page.locator(".chosen").last).to_contain_text("Tie: the chat goes on from this one")
    assert (cast(site), history(asked[-1])[-1]) == (["b", "tie"], ("User", "And 1 more thing"))

    press(page, "Go on from this one instead")
    expect(page.locator(".chosen").last).to_contain_text("Model B")
    is_witty = "service" in page.locator(".chosen").last.inner_text()
    look_at(page, "arena-tie")
    send(page, "So be it")
    expect(page.get_by_role("button", name="Tie")).to_be_visible()
    assert history(asked[-1])[-2][1] == ("*bows* At your service." if is_witty else "I am dull.")


def test_nothing_is_lost_by_a_reload_back_a_restart_or_a_new_sign_in(site, asked, page):
    key = sign_in(page, site, "Ada", "voter")
    press(page, "Captain Oriel")
    send(page, "First")
    vote_for(page, "At your service")
    send(page, "Second")
    expect(page.get_by_role("button", name="Tie")).to_be_visible()
    page.get_by_label("Your message").fill("Half typ")
    whole = page.locator("#turns").inner_text()

    def is_all_there():
        expect(page.locator("#turns")).to_have_text(whole, use_inner_text=True)
        expect(page.get_by_label("Your message")).to_have_value("Half typ")
        expect(page.locator("summary")).to_have_text("Talking to Captain Oriel")

    page.reload()
    is_all_there()
    for back in (page.go_back, page.get_by_role("link", name="Arena").click):
        page.get_by_role("link", name="Leaderboard").click()
        expect(page.get_by_text("Ratings from 1 blind vote")).to_be_visible()
        back()
        is_all_there()
    with site.stopped():
        press(page, "Tie")
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.reload()
    is_all_there()

    site.registry.database.write(sessions.update().values(expires_at=now() - timedelta(seconds=1)))
    press(page, "Tie")
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    look_at(page, "arena-signed-out")
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Your key or link").fill(key)
    press(page, "Sign in")
    is_all_there()
    press(page, "Tie")
    expect(page.locator(".chosen")).to_have_count(2)
    assert cast(site)[1:] == ["tie"]

    press(page, "New chat")
    expect(page.locator(".turn")).to_have_count(0)
    expect(page.locator(".greeting")).to_contain_text("Captain Oriel")
    press(page, "Sprocket")
    press(page, "Bring the last one back")
    expect(page.locator("summary")).to_have_text("Talking to Captain Oriel")
    expect(page.locator(".turn")).to_have_count(2)

    press(page, "Sign out")
    expect(page.get_by_label("Your key or link")).to_be_visible()
    sign_in(page, site, "Bo", "voter")
    expect(page.locator("summary")).to_have_text("Talking to Bot")
    assert "First" not in page.content()


def test_a_send_that_fails_or_is_slow_keeps_its_message(site, page):
    hangs = threading.Event()
    site.deploy("one", lambda _: None if hangs.is_set() else "")
    sign_in(page, site, "Ada", "voter")
    alert, message = page.get_by_role("alert"), page.get_by_label("Your message")
    send(page, "Anyone?")
    expect(alert).to_contain_text("not enough models")
    expect(alert).to_be_in_viewport(ratio=1)
    assert ("audition" in alert.inner_text(), message.input_value()) == (False, "Anyone?")
    look_at(page, "arena-error")

    doomed = site.deploy("two", lambda _: None)
    hangs.set()
    press(page, "Try again")
    expect(page.get_by_text("is writing")).to_be_visible()
    press(page, "Cancel")
    expect(message).to_have_value("Anyone?")
    expect(alert).to_be_hidden()

    press(page, "Send")
    expect(page.get_by_text("is writing")).to_be_visible()
    page.reload()
    expect(message).to_have_value("Anyone?")

    hangs.clear()
    before = sum(site.services[doomed].asked.values())
    press(page, "Send")
    while sum(site.services[doomed].asked.values()) == before:
        page.wait_for_timeout(20)
    site.kill(doomed)
    expect(alert).to_contain_text("Nothing is lost")
    expect(message).to_have_value("Anyone?")

    site.deploy("three")
    press(page, "Try again")
    expect(page.locator(".reply:empty")).to_have_count(1)
    look_at(page, "arena-empty-reply")
    press(page, "Tie")
    expect(page.locator(".chosen")).to_contain_text("I am three")


def test_a_vote_counts_once_however_it_fails(site, asked, page):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    sign_in(page, site, "Ada", "voter")
    send(page, "Hi")
    held = []
    page.route("**/vote", lambda route: held.append(route), times=1)
    press(page, "B is better")
    press(page, "Cancel")
    page.route("**/vote", lose_the_answer, times=1)
    press(page, "A is better")
    press(page, "Try again")
    expect(page.locator(".chosen")).to_contain_text(re.compile("Model A.*_v1"))

    send(page, "Still there?")
    expect(page.get_by_role("button", name="Tie")).to_be_visible()
    site.registry.battles.purge(now())
    press(page, "B is better")
    expect(page.get_by_role("status")).to_contain_text("not counted")
    assert (cast(site), page.locator(".chosen").count()) == (["a"], 2)


def test_a_long_chat_drops_its_oldest_turns(site, asked, page):
    site.limit(max_body_bytes=2500)
    sign_in(page, site, "Ada", "voter")
    for letter in "あいう":
        send(page, letter * 300)
        vote_for(page, "At your service")
    said = [text[0] for sender, text in history(asked[-1]) if sender == "User"]
    assert said == ["い", "う"]
    expect(page.locator(".turn")).to_have_count(3)
    send(page, "x" * 3000)
    expect(page.get_by_role("alert")).to_contain_text("too long")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_a_card_sets_the_character_and_nothing_becomes_markup_or_a_request(site, page):
    asked = []
    links = "[a](http://a.invalid/) ![b](http://a.invalid/b.png) <http://a.invalid/>"
    reply = f"*sighs* **No.** `{MARKUP}` {links} {MARKUP}\n\n```\n{'wide ' * 40}\n```"
    site.deploy("witty", lambda request: asked.append(request) or reply, model_name=MARKUP)
    site.deploy("dull")
    sign_in(page, site, "Ada", "voter")
    page.get_by_text("Talking to").click()
    for content, cause in [
        (png(Comment="A cat"), "only a picture"),
        (png(chara=encoded(b"{")), "not valid JSON"),
        (png(Comment="A cat").ljust(MAX_CARD_BYTES + 1), "over 16 MB"),
    ]:
        load_card(page, content)
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    look_at(page, "arena-card")

    page.get_by_label("Your name").fill("$& Ada")
    fields = {
        "name": MARKUP,
        "description": "{{CHAR}} serves {{User}}.",
        "first_mes": "*waves* Hello, {{user}}.",
        "mes_example": "<START>\n{{user}}: Tea?",
        "creator_notes": "SECRET",
    }
    load_card(page, png(chara=encoded(card(**fields))))
    expect(page.locator(".greeting em")).to_have_text("waves")
    expect(page.locator(".greeting h2")).to_have_text(MARKUP)
    send(page, MARKUP)
    vote_for(page, "sighs")
    (request,) = asked
    assert history(request) == [(MARKUP, "*waves* Hello, $& Ada."), ("$& Ada", MARKUP)]
    assert (request.memory, "$& Ada: Tea?" in request.prompt) == (f"{MARKUP} serves $& Ada.", True)
    assert "SECRET" not in json.dumps(request.model_dump()) + page.content()

    shown = page.locator(".chosen .reply")
    tags = shown.locator("*").evaluate_all("all => all.map((each) => each.localName)")
    assert tags == ["p", "em", "strong", "code", "pre"]
    expect(shown).to_contain_text(f"sighs No. {MARKUP} {links} {MARKUP}")
    look_at(page, "arena-markup")
