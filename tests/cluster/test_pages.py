"""The pages of the cluster's gateway. Its address is plain HTTP, so a browser offers less there."""

import pytest
from playwright.sync_api import expect

from tests.cluster.test_lifecycle import PATIENCE, nothing_is_left
from tests.cluster.test_training import restore_settings
from tests.support.browser import IF_CHROMIUM, chromium, new_page
from tests.support.cluster import NAMESPACE
from tests.support.models import save, tiny
from tests.web.pages.looking import confirm, press, send

pytestmark = [pytest.mark.cluster, pytest.mark.long, IF_CHROMIUM]

GATEWAY = f"http://audition-gateway.{NAMESPACE}.svc.cluster.local:8000"
AWKWARD = "山田 {{ name }} $(HOME)"
"""A check's run, and so its Job, is named after the key."""
A_RUN = {"timeout": PATIENCE * 1000}


@pytest.fixture
def open_page(installation):
    """Opens a page in a new profile, signed in with a key of the role if one is given."""
    faults = []

    def open_page(role=None):
        page = new_page(browser, GATEWAY, faults.append)
        page.on("pageerror", lambda error: faults.append(error.stack))
        if role:
            key = installation.registry.keys.create(f"{AWKWARD} {role}", role).key
            page.goto(f"/sign-in#key={key}")
            page.get_by_role("button", name="Sign out").wait_for()
        return page

    with chromium() as browser:
        yield open_page
    assert faults == []


def test_a_private_repo_is_checked_deployed_and_torn_down_in_a_browser(
    installation, open_page, tmp_path
):
    restore_settings(installation)
    installation.hub.publish("pages/model", save(tiny(seed=9), tmp_path), token="the-token")
    page = open_page("developer")
    page.get_by_role("link", name="Submit a model").click()
    page.get_by_label("Hugging Face repo").fill("pages/model")
    press(page, "Check")
    page.get_by_role("button", name="Give a Hub token here").click(**A_RUN)
    page.get_by_label("Hub token").fill("the-token")
    page.get_by_label("Score and profile").uncheck()
    press(page, "Check")
    page.get_by_role("button", name="Deploy").click(**A_RUN)

    expect(page.locator("#state")).to_contain_text("deployed", **A_RUN)
    page.get_by_role("link", name="Chat", exact=True).click()
    send(page, "Hi")
    expect(page.locator(".turn .reply").first).to_be_attached(**A_RUN)
    confirm(page, "Tear down")
    expect(page.locator("#state")).to_contain_text("torndown", **A_RUN)
    nothing_is_left(installation)


def test_the_operators_page_loads_whole_and_its_invite_admits_a_guest(open_page):
    page, guest = open_page("admin"), open_page()
    page.get_by_label("Who it is for").fill("Club")
    press(page, "Make a link")
    guest.goto(page.get_by_label("The invite link").input_value())
    expect(guest.get_by_role("banner")).to_contain_text("Club, guest 1", **A_RUN)
    expect(page.locator(".panels .waiting")).to_have_count(0, **A_RUN)
    # The test's installation has paused it.
    troubles = page.locator(".panels :is(.problem, .stale):visible")
    expect(troubles).to_contain_text("reconcile is not on a schedule")
