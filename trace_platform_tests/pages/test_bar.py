from playwright.sync_api import expect

from trace_platform_tests.spans import ingest, span, trace_id

TOKEN = "read-0123456789abcdef"


def test_the_box_takes_a_log_line_and_a_failed_sign_out_says_so(serve, visit):
    client, trace = serve(read_tokens=TOKEN), trace_id("pasted")
    ingest(client.platform.lake, [span(trace, name="checkout")])
    page = visit(client, "/ui/sql", expects=[503])
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Go to trace id").fill(f'GET /cart 100% failed trace_id="0x{trace}"')
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="checkout")).to_be_visible()

    # As fetch fails with no network, but without the browser's own line in the console.
    page.evaluate("() => { window.online = fetch; window.fetch = () => Promise.reject(Error()) }")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
    page.evaluate("() => { window.fetch = window.online }")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_text("You are still signed in")).to_have_count(0)
