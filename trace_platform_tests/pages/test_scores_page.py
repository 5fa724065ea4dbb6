import time

from playwright.sync_api import expect

from trace_platform_tests.genai.calls import call
from trace_platform_tests.spans import MINUTE, post, trace_id


def test_scores_show_on_their_trace_and_conversation_and_lead_to_their_traces(client, visit):
    good, bad, start = trace_id("good"), trace_id("bad"), time.time_ns() - 5 * MINUTE
    chat, small = {"gen_ai.conversation.id": "c"}, {"gen_ai.request.model": "small"}
    post(
        client,
        [
            call(1, trace=good, start=start, name="fine answer", more=chat),
            call(1, trace=bad, start=start, name="poor answer", more=chat | small),
        ],
    )
    scores = [
        {"trace_id": good, "name": "quality", "value": 0.875},
        {"trace_id": bad, "name": "quality", "value": 0, "comment": "<b>Made up</b>"},
        {"conversation_id": "c", "name": "tone", "value": "curt"},
    ]
    client.post("/v1/scores", json={"scores": scores}).raise_for_status()

    page = visit(client, "/ui/conversation?id=c")
    expect(page.locator(".scores tbody tr")).to_have_count(3)
    page.get_by_role("link", name=f"Trace {bad[:8]}").click()
    expect(page.locator(".trace-page .scores tbody tr")).to_contain_text(["<b>Made up</b>"])
    page.get_by_role("link", name="quality").click()
    expect(page.locator("tr", has_text="gpt-4o")).to_contain_text("0.875")
    expect(page.get_by_role("heading", name="Mean of quality")).to_be_visible()

    page.get_by_role("link", name="Open the scored traces").click()
    expect(page.get_by_role("link", name="fine answer")).to_be_visible()
    page.get_by_label("Score", exact=True).fill("quality<0.5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="fine answer")).to_be_hidden()
    expect(page.get_by_role("link", name="poor answer")).to_be_visible()

    page.get_by_role("link", name="Scores", exact=True).click()
    page.get_by_role("link", name="tone").click()
    expect(page.get_by_role("link", name="curt")).to_have_count(2)
    # The conversation counts for both of its models, but is one score.
    chart = page.get_by_role("img", name="Labels of tone")
    width = chart.locator(".u-over").bounding_box()["width"]
    for left in range(int(width) - 2, 0, -8):
        chart.locator(".u-over").hover(position={"x": left, "y": 50})
        if chart.locator(".tip").is_visible():
            break
    expect(chart.locator(".tip .entry")).to_have_text(["curt1"])

    page.get_by_label("Group by").press("ArrowDown")
    expect(page.get_by_role("heading", name="By agent")).to_be_visible()
    expect(page.get_by_label("Group by")).to_be_focused()
    with page.expect_request("**/v1/stats/scores?*"):
        page.get_by_label("Refresh").press("Enter")
    expect(page.get_by_label("Refresh")).to_be_focused()
