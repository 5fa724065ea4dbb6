import random
import re

from playwright.sync_api import expect

from trace_platform.spans.tree import TreeSpan, arrange
from trace_platform_tests.pages.shop import DEEP, FLAWED, PAYLOAD, SKEWED, STACK
from trace_platform_tests.spans import MS, NOON, post, span, trace_id

TRACE = trace_id("waterfall")
_ARRANGE = """async (traces) => {
  const { arrange } = await import("/static/js/trace/tree.js");
  return traces.map((spans) =>
    arrange(spans.map(([id, parentId, kind, start, service], index) =>
      ({ id, parentId, kind, start: BigInt(start), service, index })))
    .map((span) => [span.index, span.depth, span.parent?.index ?? null, span.detached]));
}"""


def test_ten_thousand_spans_can_be_walked_searched_folded_and_zoomed(client, visit):
    def step(n):
        parent = (n + 8) // 10
        return span(TRACE, id=n, parent=parent, name=f"step {n}.", start=NOON + n * MS)

    post(client, map(step, range(1, 10_001)))
    page = visit(client, f"/ui/trace/{TRACE}")
    rows, selected = page.get_by_role("treeitem"), page.locator("[aria-selected=true] .name")
    expect(page.locator(".facts")).to_contain_text("10,000 spans")
    expect(page.get_by_role("tree")).to_be_focused()
    page.keyboard.press("End")
    expect(selected).to_have_text("step 1111.")
    assert rows.count() < 100

    page.get_by_role("button", name="Collapse all").click()
    expect(rows).to_have_count(11)
    page.keyboard.press("/")
    page.keyboard.type("STEP 7777.\n")
    expect(selected).to_have_text("step 7777.")
    expect(selected).to_be_in_viewport()
    page.get_by_role("button", name="Zoom to span").click()

    expect(page).to_have_url(re.compile("zoom="))
    page.reload()
    expect(selected).to_have_text("step 7777.")
    expect(selected).to_be_in_viewport()
    bar, lane = (page.locator(f"[aria-selected=true] .{part}") for part in ("bar", "lane"))
    assert bar.bounding_box()["width"] > 0.9 * lane.bounding_box()["width"]
    page.keyboard.press("ArrowLeft")
    expect(selected).to_have_text("step 778.")


def test_shared_ids_missing_parents_and_spans_without_a_time_all_show(client, visit):
    link = {"trace_id": bytes.fromhex(trace_id("other")), "span_id": (7).to_bytes(8)}
    event = {"name": "retry", "time_unix_nano": NOON + 2 * MS}
    post(
        client,
        [
            span(TRACE, id=1, name="call", kind=3),
            span(TRACE, id=1, name="serve", kind=2, service="far", events=[event], links=[link]),
            span(TRACE, id=2, parent=1, name="untimed", service="far", start=0, duration=0),
            span(TRACE, id=3, parent=99, name="orphan"),
        ],
    )
    page = visit(client, f"/ui/trace/{TRACE}?span=0000000000000001.2")
    rows = page.get_by_role("treeitem")
    expect(rows).to_contain_text(["call", "serve", "no time recorded", "no parent"])
    assert [row.get_attribute("aria-level") for row in rows.all()] == ["1", "2", "3", "1"]
    expect(page.locator(".facts b")).to_have_text("5 ms")
    details = page.get_by_label("The selected span")
    expect(details.get_by_role("heading", level=3)).to_have_text("retryat 2 ms")
    expect(details.get_by_role("link", name=trace_id("other"))).to_have_attribute(
        "href", f"/ui/trace/{trace_id('other')}?span=0000000000000007"
    )


def test_the_page_arranges_spans_as_the_terminal_does(shop, visit):
    pick = random.Random(0).choice
    starts = [0, NOON, NOON + 1, NOON + 2]
    traces = [
        [
            (pick("12abc"), pick([None, *"12abcf"]), pick([1, 2, 3]), pick(starts), pick("xy"))
            for _ in range(size % 12)
        ]
        for size in range(600)
    ]
    as_text = [[[*each[:3], str(each[3]), each[4]] for each in spans] for spans in traces]
    assert visit(shop, "/ui/sql").evaluate(_ARRANGE, as_text) == [
        [[r.index, r.depth, r.parent, r.detached] for r in arrange([TreeSpan(*s) for s in spans])]
        for spans in traces
    ]


def test_a_failed_span_shows_its_whole_stack_first_and_its_json_as_sent(shop, visit):
    page = visit(shop, f"/ui/trace/{FLAWED}")
    page.get_by_role("button", name="1 error").click()
    details = page.get_by_label("The selected span")
    stack = details.locator(".exception pre")
    expect(stack).to_be_in_viewport()
    assert stack.text_content() == STACK
    assert stack.evaluate("box => box.scrollHeight <= box.clientHeight")
    page.keyboard.press("ArrowUp")
    expect(page.locator("[aria-selected=true] .name")).to_have_text("flawed")
    page.keyboard.press("ArrowDown")

    narrow = details.bounding_box()["width"]
    details.get_by_label("Widen or narrow").click()
    assert details.bounding_box()["width"] > 1.8 * narrow
    page.get_by_role("separator").drag_to(page.get_by_role("button", name="Close"))
    assert details.bounding_box()["width"] < narrow

    payload = details.locator(".block", has_text="payload")
    laid_out = payload.locator("dd").text_content()
    assert '\n  "price": 10.50,\n' in laid_out
    assert "".join(laid_out.split()) == "".join(PAYLOAD.split())
    payload.get_by_role("button", name="Show raw").click()
    assert payload.locator("dd").text_content() == PAYLOAD


def test_wrong_times_are_named_and_leave_the_timeline_alone(shop, visit):
    page = visit(shop, f"/ui/trace/{FLAWED}")
    times = page.locator(".row .time")
    expect(times).to_have_text(["20 ms", "5 ms", "no end recorded", "ends 3 ms before it starts"])
    page.goto(page.url.replace(FLAWED, SKEWED))
    expect(times).to_have_text(["5 ms", "5 ms, starting 2 d before the root"])
    expect(page.get_by_role("treeitem").last).to_contain_text("clock skew")
    expect(page.locator(".facts b")).to_have_text("5 ms")


def test_a_deep_chain_leaves_the_first_levels_their_indent(shop, visit):
    page = visit(shop, f"/ui/trace/{DEEP}")
    first, second = (page.locator(".row .name").nth(n).bounding_box()["x"] for n in (1, 2))
    assert second - first == 14
    page.keyboard.press("End")
    expect(page.locator("[aria-selected=true] .name")).to_be_in_viewport(ratio=1)
    expect(page.locator("[aria-selected=true]").get_by_title("Depth")).to_have_text("99")
