import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, new_page
from tests.web.pages.looking import PHONE

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_browser(browser, site):
    """Opens a page in a new profile. No script may fail, and no request may go elsewhere."""
    faults, opened = [], []

    def open_browser():
        opened.append(page := new_page(browser, site.url, faults.append, viewport=PHONE))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        return page

    yield open_browser
    for page in opened:
        page.context.close()
    assert faults == []


@pytest.fixture
def page(open_browser):
    return open_browser()
