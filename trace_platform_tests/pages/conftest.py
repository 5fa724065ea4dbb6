import shutil
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform_tests.pages.shop import shop_spans
from trace_platform_tests.processes import in_process_server
from trace_platform_tests.spans import post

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


@pytest.fixture(scope="package")
def shop(tmp_path_factory, postgres_url):
    """A client of one server that holds `shop.py`'s spans. Tests share it, so they add none."""
    folder = tmp_path_factory.mktemp("shop")
    settings = load_settings(
        home=folder / "home",
        lake_url=str(folder / "lake"),
        postgres_url=postgres_url,
        postgres_schema=f"test_{uuid.uuid4().hex}",
        ingest_interval="0",
    )
    with open_platform(settings, "server") as platform, in_process_server(platform) as client:
        post(client, shop_spans()).raise_for_status()
        yield client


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
    pages, faults = [], []

    def opened(client, path, expects=(), zone="UTC"):
        origin = str(client.base_url).rstrip("/")

        def logged(message):
            if message.type == "error" and not any(f"of {s} " in message.text for s in expects):
                faults.append(f"{message.text} {message.location['url']}")

        page = browser.new_page(viewport={"width": 1366, "height": 768}, timezone_id=zone)
        pages.append(page)
        page.set_default_timeout(_PATIENCE_MS)
        page.on("console", logged)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith((origin, "data:")) or faults.append(r.url))
        page.goto(origin + path)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not faults
