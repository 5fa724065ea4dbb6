import random
import re

from playwright.sync_api import expect

from trace_platform.ingest.formats.tree import TreeSpan, arrange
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


def test_the_page_arranges_spans_as_the_terminal_does(client, visit):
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
    assert visit(client, "/ui/sql").evaluate(_ARRANGE, as_text) == [
        [[r.index, r.depth, r.parent, r.detached] for r in arrange([TreeSpan(*s) for s in spans])]
        for spans in traces
    ]
