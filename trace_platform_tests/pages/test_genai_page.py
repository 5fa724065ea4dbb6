import json
import time

from playwright.sync_api import expect

from trace_platform_tests.genai.calls import call
from trace_platform_tests.spans import MINUTE, MS, SECOND, post, trace_id


def said(role, **part):
    return json.dumps([{"role": role, "parts": [{"type": "text", **part}]}])


def test_costs_add_up_are_ranked_and_a_conversation_hides_nothing_new(client, visit):
    start = time.time_ns() - 5 * MINUTE

    def step(id, parent, tokens=None, does="chat", **more):
        times = {"start": start + id * SECOND, "duration": MS if parent else MINUTE}
        return call(id, parent, tokens, does=does, more=more, **times)

    asked = {"gen_ai.input.messages": said("user", content="Where?")}
    answer = {"gen_ai.output.messages": said("assistant", content="I gave up.")}
    planner = {"gen_ai.agent.name": "planner", "gen_ai.conversation.id": "c", **asked, **answer}
    tool = {"gen_ai.tool.call.arguments": '{"n":7}', "error.type": "Timeout"}
    post(
        client,
        [
            step(1, None, does="invoke_agent", **planner),
            step(2, 1, 100_000, **asked),
            step(3, 1, does="execute_tool", **tool, **{"error.message": "No reply in 5 s"}),
            step(4, 1, 1_000_000, **{"gen_ai.agent.name": "worker"}),
            step(5, 1, 5, **{"gen_ai.request.model": "ours"}),
            *(
                call(1, None, n * 4000, trace=trace_id(n), start=start, more={"user.id": f"u{n}"})
                for n in range(1, 13)
            ),
        ],
    )
    page = visit(client, "/ui/genai")
    agents = page.locator("section.card", has_text="With sub-agents")
    expect(agents.locator("tr", has_text="planner")).to_contain_text("$2.75 + 1 unpriced")
    expect(agents.locator("tr", has_text="Outside any agent")).to_contain_text("$0.78")
    users = page.locator("section.card", has_text="Users by cost")
    users.get_by_role("link", name="Next").click()
    expect(users.locator("a.title")).to_have_text(["u3", "u2", "u1"])

    # Another window starts at the costliest again.
    page.locator("#range").click()
    page.get_by_role("link", name="Last 3 hours").click()
    expect(users.locator("a.title").first).to_have_text("u12")

    # A model's link leaves only its own cost, and no zero for the runs of the agents that used it.
    page.get_by_role("link", name="ours", exact=True).click()
    expect(page.locator(".tiles .card", has_text="Cost").locator("dd")).to_have_text("1 unpriced")
    expect(agents.locator("tbody td")).to_have_text(["planner", "5", "0", *["1 unpriced"] * 2])
    page.go_back()

    page.get_by_role("link", name="c", exact=True).click()
    expect(page.locator(".tiles .card", has_text="Cost")).to_contain_text("$2.75 + 1 unpriced")
    shown = page.locator(".message .text:visible")
    expect(shown).to_have_text(["Where?", '{ "n": 7 }', "No reply in 5 s", "I gave up."])
