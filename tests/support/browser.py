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

NEEDS_CHROMIUM = [
    pytest.mark.browser,
    pytest.mark.skipif(
        not _CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
    ),
]


@contextmanager
def page_at(base, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_CHROMIUM, args=_OFFLINE)
        page = browser.new_page(base_url=base, **options)
        page.route(lambda url: not url.startswith(f"{base}/"), lambda route: route.abort())
        yield page
        browser.close()
