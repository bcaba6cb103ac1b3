"""Headless Chromium, which can reach only the server under test."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_CHROMIUM = (
    os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
)
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]

IF_CHROMIUM = pytest.mark.skipif(
    not _CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
)
NEEDS_CHROMIUM = [pytest.mark.browser, IF_CHROMIUM]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_CHROMIUM, args=_OFFLINE)
        yield browser
        browser.close()


def new_page(browser, base, on_stray=lambda url: None, **options):
    """A page in a browser profile of its own. A request to anywhere but `base` is stopped."""

    def stop(route):
        on_stray(route.request.url)
        route.abort()

    context = browser.new_context(base_url=base, **options)
    context.route(lambda url: not url.startswith(f"{base}/"), stop)
    return context.new_page()


@contextmanager
def page_at(base, **options):
    with chromium() as browser:
        yield new_page(browser, base, **options)
