"""What every page is held to, and the steps that tests of the pages share."""

import os
from itertools import product

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

MARKUP = '<img src=//a.invalid/x onerror="alert(1)"><b>&amp;</b>'
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 320, "height": 640}

_CUT_OFF = """() => [
    ...(document.documentElement.scrollWidth > innerWidth ? ["the page"] : []),
    ...[...document.querySelectorAll("button, .button")]
        .filter((each) => each.checkVisibility())
        .filter((each) => each.scrollWidth > each.clientWidth
            || each.getBoundingClientRect().right > innerWidth)
        .map((each) => each.textContent),
]"""


def look_at(page, name):
    """Check the page on a desktop and a phone, in light and dark, and with large text.

    With SCREENSHOTS set to a folder, each view is saved there.
    """
    assert page.locator("main img, main iframe, main script").count() == 0
    for (size, viewport), scheme in product(
        {"desktop": DESKTOP, "phone": PHONE}.items(), ("dark", "light")
    ):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{size}-{scheme}.png", full_page=True)
        found = Axe().run(page).response["violations"]
        faults = {
            each["id"]: [node["html"] for node in each["nodes"]]
            for each in found
            if each["impact"] in ("serious", "critical")
        }
        assert (faults, page.evaluate(_CUT_OFF)) == ({}, []), f"{size}, {scheme}"
    page.evaluate("document.documentElement.style.fontSize = '150%'")
    assert page.evaluate(_CUT_OFF) == [], "large text"
    page.evaluate("document.documentElement.style.fontSize = ''")


def sign_in(page, site, name, role="developer"):
    key = site.key(name, role)
    page.goto(f"/sign-in#key={key}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()
    return key


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    """Press a button that asks first, and say yes."""
    page.locator("main").get_by_role("button", name=name, exact=True).click()
    page.get_by_role("dialog").locator(".primary").click()


def send(page, message):
    page.get_by_label("Your message").fill(message)
    press(page, "Send")
