"""The charts are pixels on a canvas, so these tests look at pixels and use the pointer."""

import re
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from trace_platform_tests.spans import MINUTE, MS, post, span, trace_id

START = int(datetime.fromisoformat("2026-01-01T10:00:00Z").timestamp()) * 1000 * MS
WINDOW = "start=2026-01-01T10:00:00Z&end=2026-01-01T10:10:00Z"
LIGHT_RED, DARK_RED = [0xD1, 0x30, 0x3A], [0xFF, 0x71, 0x78]
FIND = """(canvas, color) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4) {
    if (data[at + 3] > 100 && color.every((part, index) => Math.abs(data[at + index] - part) < 8))
      return { x: (at / 4) % width, y: Math.floor(at / 4 / width) };
  }
}"""


def point_at(page, chart, color):
    """Waits for a pixel of the colour, and moves the mouse there."""
    canvas = chart.locator("canvas")
    found = page.wait_for_function(
        f"([canvas, color]) => ({FIND})(canvas, color)", arg=[canvas.element_handle(), color]
    )
    place, box = found.json_value(), canvas.bounding_box()
    page.mouse.move(box["x"] + place["x"] + 1, box["y"] + place["y"] - 1)


def test_charts_show_a_rare_failure_in_both_themes_and_lead_on(client, visit):
    spans = [span(trace_id(n), start=START + 2 * MINUTE + n * MS) for n in range(1000)]
    failed = span(
        trace_id("failed"), name="charge", start=START + 2 * MINUTE + 2000 * MS, error=True
    )
    post(client, [*spans, failed])

    page = visit(client, f"/ui/services?{WINDOW}")
    chart = page.get_by_role("img", name="Spans over time")
    point_at(page, chart, LIGHT_RED)
    expect(chart.locator(".tip")).to_contain_text("10:02:00")
    expect(chart.locator(".tip .entry")).to_have_text(["Failed1", "Succeeded1k"])
    page.emulate_media(color_scheme="dark")
    point_at(page, chart, DARK_RED)
    page.get_by_label("Switch between light and dark").click()
    point_at(page, chart, LIGHT_RED)

    box = chart.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 0.11 * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.49 * box["width"], box["y"] + 20)
    page.mouse.up()
    window = parse_qs(urlsplit(page.evaluate("location.href")).query)
    assert window == {"start": ["2026-01-01T10:01:00Z"], "end": ["2026-01-01T10:05:00Z"]}

    page = visit(client, f"/?{WINDOW}")
    chart = page.get_by_role("img", name="Trace durations over time")
    point_at(page, chart, LIGHT_RED)
    expect(chart.locator(".tip")).to_contain_text("charge")
    page.mouse.down()
    page.mouse.up()
    expect(page).to_have_url(re.compile("/ui/trace/"))
    expect(page.get_by_role("treeitem").locator(".name")).to_have_text(["charge"])


def test_the_graph_takes_cycles_and_any_name_and_can_be_used_by_keyboard(client, visit):
    calls = ["shop", "constructor", "__proto__", "constructor", "mail"]
    spans = [
        span(trace_id(1), id=n + 1, parent=n or None, service=name, start=START)
        for n, name in enumerate(calls)
    ]
    post(client, spans)
    page = visit(client, f"/ui/graph?{WINDOW}")
    expect(page.locator(".graph .edge")).to_have_count(4)
    nodes = {
        name: page.locator(".graph .node", has_text=name).bounding_box() for name in set(calls)
    }
    assert nodes["shop"]["x"] < nodes["constructor"]["x"] < nodes["mail"]["x"]
    assert len({(box["x"], box["y"]) for box in nodes.values()}) == 4

    page.locator(".graph .node", has_text="shop").focus()
    expect(page.locator(".graph .edge.dim")).to_have_count(3)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("shop")
