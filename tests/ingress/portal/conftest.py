import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.ingress.portal.desk import Desk

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser(request):
    """A module's `WITHOUT_ARGUMENTS` names those of Playwright's own that it does not want.

    It cannot outlast the module: while Playwright runs, its event loop stops other tests from running theirs.
    """
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("The portal's tests need Chromium. Put it on PATH, or name it in CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=Path(__file__).with_name("chromium.sh"),
            env=os.environ | {"CHROMIUM": path},
            args=[*QUIET, "--no-first-run", "--disable-sync"],
            ignore_default_args=getattr(request.module, "WITHOUT_ARGUMENTS", []),
        )


@pytest.fixture
def page(browser, bus):
    """Fails the test on a script error, a breach of the content policy, or a request to another host."""
    problems = []
    with browser.new_context(base_url=bus.url, reduced_motion="reduce") as context:  # no frames for animations
        context.set_default_timeout(90_000)
        opened = context.new_page()
        opened.on("pageerror", lambda error: problems.append(error))
        opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        opened.on("request", lambda asked: bus.url in asked.url or problems.append(asked.url))
        yield opened
    assert problems == []


@pytest.fixture(scope="session")
def desk(bus):
    return Desk(bus)
