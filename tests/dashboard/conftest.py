"""A real browser, whose console must stay clean."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import require, serving

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = require(
        shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome"), "Chromium"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def complaints():
    """A test that causes a refusal takes the browser's note of it out of this list."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, complaints):
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda note: note.type == "error" and complaints.append(note.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or complaints.append(sent.url))
        yield page


@pytest.fixture(scope="session")
def site():
    with serving() as running:
        yield running
