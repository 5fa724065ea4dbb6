"""Filters, figures and links, on the traffic of `shop.py`."""

import re

import pytest
from playwright.sync_api import expect

from trace_platform_tests.pages.shop import FAILED_ORDERS, LONG_NAME, ORDERS, STAGING_ORDERS, WINDOW
from trace_platform_tests.processes import eventually


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title, exact=True))


def tile(page, label):
    return page.locator(".tiles .card", has_text=label).locator("dd")


def test_the_environment_applies_to_every_page_or_is_refused(shop, visit):
    page = visit(shop, f"/ui/services?{WINDOW}")
    page.get_by_title("Environment").click()
    page.get_by_role("link", name="staging").click()
    expect(page.locator("tbody .meter")).to_have_text([str(2 * STAGING_ORDERS)] * 2)
    page.get_by_role("link", name="pay").click()
    expect(tile(page, "Spans")).to_have_text(str(STAGING_ORDERS))
    for title in ("Called by", "Calls"):
        expect(card(page, title).locator(".meter")).to_have_text([str(STAGING_ORDERS)])
    page.get_by_label("Sections").get_by_role("link", name="Graph").click()
    expect(page.locator(".graph .peer")).to_contain_text(f"{STAGING_ORDERS} calls")
    expect(page.locator(".graph .peer title")).to_have_text("postgresql/ledger (database)")
    page.get_by_label("Sections").get_by_role("link", name="Traces").click()
    expect(page.locator("tbody tr")).to_have_count(STAGING_ORDERS)
    page.goto(page.url.replace("/ui/search?", "/ui/genai?min_duration=1s&"))
    expect(page.locator(".notice")).to_contain_text(re.compile("cannot apply.*min_duration: 1s"))


def test_a_service_starts_with_its_server_spans_and_breaks_down_by_an_attribute(shop, visit):
    page = visit(shop, f"/ui/service?service=pay&{WINDOW}")
    expect(tile(page, "Spans")).to_have_text(str(ORDERS))
    page.get_by_role("link", name="All spans").click()
    expect(tile(page, "Spans")).to_have_text(str(2 * ORDERS))

    page.get_by_label("Break down by").fill("atte")
    page.get_by_role("option", name="attempt").click()
    names = card(page, "Breakdown").locator("tbody .title")
    expect(names).to_have_text(["(not set)", "1", "2"])
    names.last.click()
    expect(tile(page, "Spans")).to_have_text("40")
    page.get_by_label("Where").fill("customer.tier = gold")
    page.keyboard.press("Enter")
    expect(tile(page, "Spans")).to_have_text("20")
    page.get_by_title("Show these traces").first.click()
    expect(page.locator("tbody a.title")).to_have_count(20)


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("where=customer_tier = gold", "has the attribute customer_tier. Try customer.tier."),
        ("where=resource:bank = acme", "bank is on the span, not the resource. Try span:bank."),
        ("operation=charge", 'no operation "charge". Try "charge ". Mind the space.'),
        ("where=http.status_code = 200", 'stored as text. Try http.status_code = "200".'),
        ("where=region = eu", 'Try region = "eu ". Mind the space.'),
        ("service=Pay", 'no service "Pay". Try "pay".'),
    ],
)
def test_an_empty_search_says_why_and_links_to_one_that_finds(shop, visit, query, hint):
    page = visit(shop, f"/?{WINDOW}&{query}")
    expect(page.locator(".hints")).to_contain_text(hint)
    page.locator(".hints a").click()
    expect(page.locator("tbody a.title").first).to_have_text("POST /order")


def test_back_returns_to_the_same_place_in_a_list_that_pages_from_below(shop, visit):
    page = visit(shop, f"/?{WINDOW}&limit=50")
    link = page.locator("tbody a.title").nth(40)
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 500
    link.click()
    expect(page.get_by_role("tree")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top
    assert not [url for url in asked if "/v1/" in url]

    page.locator(".paging").get_by_role("link", name="Older").click()
    expect(page.locator(".paging a")).to_have_text(["Newer"])
    expect(page.get_by_role("heading", level=1)).to_be_in_viewport()


def test_another_window_keeps_what_is_typed_and_days_are_named_by_their_zone(shop, visit):
    page = visit(shop, "/ui/search?start=now-15m", zone="America/Los_Angeles")
    page.clock.set_fixed_time("2025-03-10T20:00:00Z")
    page.get_by_label("Refresh").click()
    page.get_by_label("Where").fill("bank = acme")
    page.locator("#range").click()
    page.get_by_role("link", name="Yesterday").click()
    # The clocks went forward that day.
    expect(page).to_have_url(re.compile("start=2025-03-09T08.*end=2025-03-10T07.*where=bank"))
    expect(page.locator("#range")).to_have_text("Yesterday")
    expect(page.get_by_label("Where")).to_have_value("bank = acme")

    page.goto(page.url.split("/ui")[0] + "/ui/services?start=2025-03-10&end=2025-05-10")
    chart = page.get_by_role("img", name="Spans over time")
    chart.locator(".u-over").hover(position={"x": 3, "y": 50})
    expect(chart.locator(".tip")).to_contain_text("Mar 10 (UTC)")


def test_long_names_stay_within_their_node_and_leave_the_figures_in_view(shop, visit):
    page = visit(shop, f"/ui/graph?{WINDOW}")
    node = page.locator(".graph .node", has_text=LONG_NAME)
    name, frame = (node.locator(part).bounding_box() for part in (".name", "rect"))
    assert name["x"] + name["width"] < frame["x"] + frame["width"]
    assert page.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_only_all_reads_100_percent(shop, visit):
    shown = visit(shop, "/ui/sql").evaluate(
        "async (shares) => shares.map((await import('/static/js/core/format.js')).percent)",
        [0, 1 / 3000, 0.1234, 0.999, 0.9995, 2999 / 3000, 1 - 1e-7, 1],
    )
    assert shown == ["0%", "0.033%", "12.3%", "99.9%", "99.95%", "99.97%", "99.99999%", "100%"]


def test_the_sql_editor_keeps_its_draft_and_caret_and_links_to_a_long_statement(shop, visit):
    page = visit(shop, "/ui/sql")
    editor = page.get_by_label("Query")
    statement = f"SELECT cast(10.5 AS decimal(4, 2)) AS price -- {'long ' * 20_000}"
    editor.fill(statement)
    editor.evaluate("editor => editor.setSelectionRange(3, 5)")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".records td")).to_have_text(["10.50"])
    assert editor.evaluate("editor => [editor.selectionStart, editor.selectionEnd]") == [3, 5]
    page.reload()
    expect(page.locator(".records td")).to_have_text(["10.50"])

    editor.fill("SELECT 'unfinished")
    page.get_by_role("link", name="every table").click()
    page.get_by_label("Sections").get_by_role("link", name="SQL").click()
    expect(editor).to_have_value("SELECT 'unfinished")
    page.get_by_role("link", name="Spans by day").click()
    page.get_by_role("button", name="Restore my draft").click()
    expect(editor).to_have_value("SELECT 'unfinished")


def test_cancel_stops_the_statement_on_the_server(shop, visit):
    page = visit(shop, "/ui/sql")
    page.get_by_label("Query").fill("SELECT sum(value % 7) FROM generate_series(1, 900000000000)")
    page.get_by_role("button", name="Run").click()
    eventually(lambda: shop.get("/v1/sql").json()["statements"])
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", name="The query was cancelled")).to_be_visible()
    eventually(lambda: not shop.get("/v1/sql").json()["statements"], seconds=20)


def test_what_differs_names_the_cause_of_failures_and_of_slowness(shop, visit):
    page = visit(shop, f"/ui/service?service=pay&{WINDOW}")
    page.get_by_role("link", name="What differs?").click()
    first = page.locator(".differences tbody tr").first.locator("td")
    expect(first).to_have_text(["bank span", "acme", "100%", "0%", "Search"])
    page.get_by_role("link", name="Slower than p95").press("Enter")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Slower than p95")
    expect(page.locator(".tabs [aria-current]")).to_be_focused()
    page.get_by_label("Selected spans").fill("@duration > 500ms")
    page.keyboard.press("Enter")
    expect(first).to_have_text(["customer.tier span", "gold", "100%", "0%", "Search"])
    first.get_by_role("link").click()
    expect(page.locator("tbody a.title")).to_have_count(ORDERS // 4)


def test_failed_traces_include_one_that_began_before_the_window(shop, visit):
    page = visit(shop, f"/ui/service?service={LONG_NAME}&{WINDOW}")
    expect(tile(page, "Errors")).to_have_text("100%")
    page.get_by_role("link", name="Failed traces").click()
    expect(page.locator("tbody a.title")).to_have_text(["nightly"])


def test_a_trace_with_a_wrong_clock_is_found_marked_and_sorted(shop, visit):
    page = visit(shop, f"/?{WINDOW}&limit=50")
    page.get_by_label("Order").select_option("duration")
    expect(page.locator(".paging a")).to_have_text(["Shorter"])
    expect(page.locator("tbody tr").first).to_contain_text("skewedclock skew")


def test_traceql_is_completed_and_shows_its_spans_and_an_edge_opens_its_traces(shop, visit):
    page = visit(shop, f"/?{WINDOW}")
    box = page.get_by_label("Where")
    for typed, offered in (("{ ban", "span.bank"), (' = "ac', '"acme"')):
        box.press_sequentially(typed)
        expect(page.get_by_role("listbox").get_by_role("option")).to_contain_text([offered])
        box.press("ArrowDown")
        box.press("Enter")
    box.press_sequentially(" }\n")
    expect(box).to_have_value('{ span.bank = "acme" }')
    expect(page.locator(".matches a")).to_have_text(["pay: charge"] * FAILED_ORDERS)

    page.goto(page.url.split("?")[0] + f"ui/graph?{WINDOW}&environment=staging")
    page.locator("tr", has_text="ledger").get_by_title("Show these traces").click()
    expect(page.locator("tbody a.title")).to_have_count(STAGING_ORDERS)
