from playwright.sync_api import expect

from trace_platform_tests.retention.lakes import Clock, all_spans, maintain, stored
from trace_platform_tests.spans import post, trace_id

READER, ADMIN = "r" * 16, "a" * 16


def test_a_trace_is_kept_from_its_page_and_pages_say_what_is_thinned(serve, visit):
    client = serve(clock=Clock(), retention="7d", read_tokens=READER, admin_tokens=ADMIN)
    client.headers["Authorization"] = f"Bearer {ADMIN}"
    post(client, all_spans()).raise_for_status()

    page = visit(client, f"/ui/trace/{trace_id('plain')}", expects=(401, 403))
    page.get_by_label("Token").fill(READER)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Keep", exact=True).click()
    page.get_by_label("Admin token").fill(READER)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("needs the admin scope")
    page.get_by_label("Admin token").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Kept: release")).to_be_focused()

    maintain(client.platform.lake)
    assert {"plain", "other"} & stored(client) == {"plain"}

    page.goto(f"{client.base_url}/ui/search?start=2025-03-10&end=2025-03-12")
    expect(page.locator(".notice")).to_contain_text("only the traces that were kept")

    # Every card of this page needs the model calls, which are thinned here with their spans.
    page.goto(f"{client.base_url}/ui/genai?start=2025-03-10&end=2025-03-12")
    expect(page.get_by_role("heading", name="Users by cost")).to_be_visible()
    expect(page.locator(".notice:visible")).to_have_count(1)
