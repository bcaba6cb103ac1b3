"""The operator's page, invites, and the way into and out of the site."""

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from audition import Client
from audition.registry.slots import Room
from audition.submission import Submission
from tests.support.browser import NEEDS_CHROMIUM
from tests.support.scripted import served
from tests.support.services import join
from tests.web.pages.looking import MARKUP, confirm, look_at, press, send, sign_in

pytestmark = NEEDS_CHROMIUM


def test_the_operator_sees_each_part_and_acts_on_it(site, page):
    one, two = site.deploy("one"), site.deploy("two")
    waiting = site.registry.submissions.register(Submission(model_repo="o/big"), actor=MARKUP)
    join(site.registry, waiting, gpus=2)
    site.registry.slots.ask(waiting, "chat", Room(gpus=1))
    client = Client(site.url, site.key(MARKUP, "admin"))
    client.set_channel("app", one)
    client.set_channel("app", two)
    client.vote(client.battle("Hi", user_id="ann").battle_id, "a")

    sign_in(page, site, "op", "admin")
    for part, text in {
        "status": "2 deployed",
        "services": one,
        "queue": "Number 1 in the queue",
        "retirement": "1 of 100",
        "channels": f"{two}=1",
        "voters": "1 vote,",
        "invites": "No invites",
        "keys": MARKUP,
    }.items():
        expect(page.locator(f"#{part}")).to_contain_text(text)
    page.get_by_label("Its holder").fill("dev-9")
    press(page, "Make a key")
    key = page.get_by_label("The key of dev-9").input_value()
    assert site.registry.keys.identify(key).role == "developer"
    look_at(page, "operator")

    confirm(page, "Revoke the key of dev-9")
    expect(page.locator("#keys li").last).to_contain_text("dev-9 revoked")
    confirm(page, "Roll back app")
    expect(page.locator("#channels code")).to_have_text(f"{one}=1")
    (voter,) = client.voters()
    page.get_by_label("A guest's or key's name").fill("ann")
    press(page, "Void by name")
    page.get_by_role("dialog").locator(".primary").click()
    expect(page.get_by_text("1 vote voided")).to_be_visible()
    press(page, f"Restore {voter.voter}")
    confirm(page, f"Void {voter.voter}")
    press(page, f"Restore {voter.voter}")
    expect(page.locator("#voters")).not_to_contain_text("voided")
    assert site.registry.keys.identify(key) is None

    site.prefect.is_down = True
    page.reload()
    expect(page.locator("#status")).to_contain_text("prefect_unavailable")
    expect(page.locator("#retirement")).to_contain_text("not up to date")
    expect(page.locator("#services")).to_contain_text(one)
    look_at(page, "operator-outage")


def test_each_guest_of_an_invite_is_a_voter_until_it_is_revoked(site, page, open_browser):
    site.deploy("one"), site.deploy("two")
    sign_in(page, site, "op", "admin")
    page.get_by_label("Who it is for").fill("Club")
    page.get_by_label("Guests").fill("2")
    press(page, "Make a link")
    link = page.get_by_label("The invite link").input_value()
    first, second, third = (open_browser() for _ in range(3))
    for guest in (first, second):
        guest.goto(link)
        guest.wait_for_url("**/arena")
        send(guest, "Hi")
        press(guest, "Tie")
        expect(guest.locator(".chosen")).to_be_visible()
    third.goto(link)
    expect(third.get_by_role("alert")).to_contain_text("invite")
    look_at(third, "sign-in")
    assert len(site.caller("op", "admin").get("/voters").json()) == 2

    press(first, "Sign out")
    press(first, "Continue as Club, guest 1")
    expect(first.locator(".turn")).to_have_count(1)
    confirm(page, "Revoke Club")
    expect(page.locator("#invites")).to_contain_text("revoked 2 of 2 guests")
    send(first, "Again")
    expect(first.get_by_role("alert")).to_contain_text("signed out")
    first.get_by_role("link", name="Sign in again").click()
    expect(first.get_by_text("has been withdrawn")).to_be_visible()


def test_every_error_page_has_a_way_on_and_a_sign_in_leads_only_here(site, page):
    sign_in(page, site, "Ada", "voter")
    for address, words in {"/operator": "not open to your role", "/nothing": "no page"}.items():
        page.goto(address)
        expect(page.locator("#refusal")).to_contain_text(words)
        look_at(page, "error")
        page.get_by_role("link", name="Go to your home page").click()
        expect(page).to_have_url(f"{site.url}/arena")
    page.route("**/session/end", lambda route: route.abort(), times=1)
    press(page, "Sign out")
    expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
    press(page, "Sign out")
    page.get_by_label("Your key or link").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown")

    key = site.key("dev-1")
    page.goto("/submissions?status=failed")
    page.get_by_label("Your key or link").fill(key)
    press(page, "Sign in")
    expect(page).to_have_url(f"{site.url}/submissions?status=failed")
    for elsewhere in ("//a.invalid/", "/\\a.invalid/", "javascript:alert(1)"):
        page.goto(f"/sign-in?next={elsewhere}#key={key}")
        expect(page).to_have_url(f"{site.url}/submissions")


def test_a_page_of_another_origin_cannot_act_for_a_signed_in_browser(site, browser):
    model, key = site.deploy("m"), site.key("op", "admin")
    with served(FastAPI()) as elsewhere, browser.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.goto(f"/sign-in#key={key}")
        page.wait_for_url("**/operator")
        page.goto(elsewhere)
        address = f"{site.url}/models/{model}/teardown"
        script = """(address) => fetch(address, {
            method: "POST", credentials: "include", headers: { "Audition-Page": "1" },
        }).then(() => "sent", () => "stopped")"""
        assert page.evaluate(script, address) == "stopped"
        page.set_content(f'<form method="post" action="{address}"><button>Win</button></form>')
        with page.expect_response(address) as answer:
            press(page, "Win")
        assert (answer.value.status, site.prefect.runs) == (403, {})


@pytest.mark.parametrize("by_keyboard", [False, True])
def test_a_press_that_comes_before_the_scripts_counts(site, page, by_keyboard):
    held = []
    page.route("**/static/gateway.js", lambda route: held.append(route), times=1)
    with page.expect_request("**/static/gateway.js"):
        page.goto("/sign-in?next=/submit", wait_until="commit")
    page.get_by_label("Your key or link").fill(site.key("dev-1"))
    page.keyboard.press("Enter") if by_keyboard else press(page, "Sign in")
    held[0].continue_()
    expect(page).to_have_url(f"{site.url}/submit")
