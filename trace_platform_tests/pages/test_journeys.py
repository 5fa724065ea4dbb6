import json
import re
import time

from playwright.sync_api import expect

from trace_platform_tests.spans import MINUTE, MS, post, span, trace_id

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
SERVICE = "<b>pay/ments</b> & co?"
BIG = 2**63 - 1


def test_a_search_leads_to_a_waterfall_and_on_to_a_dashboard(client, visit):
    slow, start = trace_id("slow"), time.time_ns() - 5 * MINUTE
    failed = {"service": SERVICE, "error": True, "attributes": {MARKUP: MARKUP, "order": BIG}}
    post(
        client,
        [
            span(slow, id=1, name=MARKUP, start=start, duration=900 * MS),
            span(slow, id=2, parent=1, name="charge", start=start + MS, **failed),
            span(trace_id("quick"), name="ping", start=start),
        ],
    )
    page = visit(client, "/")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("At least").fill("500ms")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page).to_have_url(re.compile("min_duration=500ms"))

    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("treeitem").locator(".name")).to_have_text([MARKUP, "charge"])
    page.get_by_role("button", name="1 error").click()
    details = page.get_by_label("The selected span")
    expect(details).to_contain_text(MARKUP * 2)
    expect(details).to_contain_text(str(BIG))
    expect(details).to_contain_text(f".{(start + MS) % 10**9:09d}Z")
    assert page.locator("main :is(script, img)").count() == 0

    details.get_by_label("Find traces with this order").click()
    expect(page.get_by_label("Where")).to_have_value(f"span:order = {BIG}")
    expect(page.locator("tbody a.title")).to_have_text([MARKUP])
    page.go_back()

    details.get_by_role("link", name=SERVICE).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(SERVICE)
    expect(page.locator(".tiles dd").nth(1)).to_have_text("100%")
    expect(page.locator(".plot canvas")).to_have_count(3)
    expect(page.locator(".card", has_text="Called by")).to_contain_text("shop")

    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".graph .name")).to_have_text(["shop", re.compile("^<b>pay/ments.*…$")])
    expect(page.locator(".graph .edge.failing")).to_have_count(1)
    page.get_by_role("link", name="Services").click()
    expect(page.locator("tbody .named")).to_have_text(["shop", SERVICE])


def test_empty_and_failed_pages_say_what_to_do(client, visit):
    page = visit(client, "/", expects=(400, 404))
    expect(page.locator("main")).to_contain_text("OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1")
    post(client, [span(trace_id("old"), name="long ago")])
    page.get_by_role("button", name="Check again").click()
    page.get_by_role("link", name="Show all stored time").click()
    expect(page.locator("tbody a.title")).to_have_text(["long ago"])

    page.get_by_label("Where").fill("order >")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("expected a value")
    expect(page.get_by_label("Where")).to_be_focused()
    page.get_by_label("Go to trace id").fill("abc")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("There is no trace")


def test_signing_in_returns_to_the_page_that_was_asked_for(serve, visit):
    client = serve(read_tokens="r" * 16, dagster_url="http://127.0.0.1:3000/")
    page = visit(client, "/ui/tables", expects=(401,))
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    page.get_by_label("Token").fill("r" * 16)
    page.keyboard.press("Enter")
    link = page.locator("tr", has_text="trace_spans").first.get_by_role("link", name="Dagster")
    expect(link).to_have_attribute("href", "http://127.0.0.1:3000/assets/trace_spans")

    page.context.clear_cookies()
    page.get_by_role("link", name="Services").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_genai_usage_leads_to_a_conversation_that_shows_each_message_once(client, visit):
    def said(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    history = [said("user", MARKUP), said("assistant", "No."), said("user", "Why?")]
    history.append(said("assistant", "It is text."))
    for turn in (1, 3):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.conversation.id": "talk/1?",
            "gen_ai.usage.input_tokens": 400,
            "gen_ai.input.messages": json.dumps(history[:turn]),
            "gen_ai.output.messages": json.dumps([history[turn]]),
        }
        start = time.time_ns() - (9 - turn) * MINUTE
        post(client, [span(trace_id(turn), start=start, attributes=attributes)])
    page = visit(client, "/ui/genai")
    expect(page.locator(".tiles .card", has_text="Input tokens")).to_contain_text("800")
    expect(page.locator(".card", has_text="Models")).to_contain_text("gpt-4o")
    page.get_by_role("link", name="talk/1?").click()
    expect(page.locator(".message .text:visible")).to_have_text(
        [MARKUP, "No.", "Why?", "It is text."]
    )


def test_a_dataset_and_sql_show_every_digit(client, visit):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "x": {"type": "number"}}}
    client.put("/v1/datasets/shop.sales.orders", json=schema).raise_for_status()
    client.post(
        "/v1/datasets/shop.sales.orders/rows",
        content=f"n,x\n{BIG},NaN\n",
        headers={"Content-Type": "text/csv"},
    ).raise_for_status()
    page = visit(client, "/ui/tables")
    page.get_by_role("link", name="shop.sales.orders").click()
    expect(page.locator(".records td").first).to_have_text(str(BIG))
    expect(page.locator(".records td").nth(1)).to_have_text("NaN")
    page.get_by_role("link", name="Query with SQL").click()
    page.get_by_label("Query").fill('SELECT n - 1 AS less, [n] AS "1" FROM shop.sales.orders')
    page.keyboard.press("Control+Enter")
    expect(page.locator(".records td")).to_have_text([str(BIG - 1), f"[{BIG}]"])
