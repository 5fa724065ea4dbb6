import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 90_000

expect.set_options(timeout=_PATIENCE_MS)


# Not for the session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip(f"The browser tests need one of {', '.join(_NAMES)} on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def visit(browser, serve):
    """Opens a path of a server. The test fails on a console error or a request to another origin.

    The browser logs each refused request, so a test names the statuses that it `expects`.
    """
    context = browser.new_context(viewport={"width": 1400, "height": 900}, timezone_id="UTC")
    context.set_default_timeout(_PATIENCE_MS)
    faults = []

    def opened(client, path, expects=()):
        origin = str(client.base_url).rstrip("/")

        def logged(message):
            if message.type == "error" and not any(f"of {s} " in message.text for s in expects):
                faults.append(message.text)

        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith((origin, "data:")) or faults.append(r.url))
        page.goto(origin + path)
        return page

    yield opened
    context.close()
    assert not faults
