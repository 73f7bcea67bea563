"""Headless Chromium, for the tests that must see a page as its reader does."""

import os
import shutil
from contextlib import contextmanager

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("there is no `chromium` on the PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=path, args=FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def tab(browser, width=1100):
    """A page that notes each request that it makes and each thing that its policy had to block."""
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.asked, page.blocked = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("console", lambda said: page.blocked.extend([said.text] * ("Security Policy" in said.text)))
        yield page


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
