"""A small lake of old and recent traces, and the dashboards over it."""

from dataclasses import dataclass

from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform_tests.genai.calls import call, get
from trace_platform_tests.spans import DAY, HOUR, NOON, moment, span, trace_id

ERRORS = {"query": "{ status = error }", "for": "90d"}
HISTORY = dict.fromkeys(("span_metrics", "service_edges", "gen_ai_spans"), "365d")
POLICY = {"retention": "7d", "keep": [ERRORS], "table_retention": HISTORY}

OLD = {"start": "2025-03-10", "end": "2025-03-12"}
"""The two dates that have expired ten days after `NOON`."""
THINNED = [{"start": "2025-03-10T00:00:00Z", "end": "2025-03-12T00:00:00Z"}]

STARTS = {
    "plain": (NOON, NOON),
    "other": (NOON + DAY, NOON + DAY),
    "failed": (NOON, NOON),
    "failed before midnight": (NOON + 11 * HOUR, NOON + 13 * HOUR),
    "goes on": (NOON + DAY, NOON + 5 * DAY),
    "recent": (NOON + 9 * DAY, NOON + 9 * DAY),
}
"""By each trace's name, the starts of its root and of the model call beneath that."""
UNWANTED = {"plain", "other"}


@dataclass
class Clock:
    """Stands at some days after `NOON`."""

    days: int = 10

    def __call__(self):
        return moment(NOON + self.days * DAY)


def spans_of(name):
    (first, second), trace = STARTS[name], trace_id(name)
    user = {"user.id": name, "gen_ai.conversation.id": name}
    root = span(trace, id=1, start=first, error=name.startswith("failed"), attributes=user)
    prompt = {"gen_ai.input.messages": f"Prompt of {name}."}
    return [root, call(2, 1, 1000, trace=trace, start=second, service="model", more=prompt)]


def all_spans():
    return [each for name in STARTS for each in spans_of(name)]


def maintain(lake, task="retention", **options):
    """The reports by table."""
    return {each.table: each for each in run_tasks(lake, task, None, TaskOptions(**options))}


def stored(client):
    """The names of the traces that are there. Each must be whole."""
    names = set()
    for name in STARTS:
        response = client.get(f"/v1/traces/{trace_id(name)}")
        if response.status_code != 404:
            assert response.text.count('"spanId"') == 2, name
            names.add(name)
    return names


def sql(client, query):
    response = client.post("/v1/sql", json={"query": query})
    assert response.status_code == 200, response.text
    return response.json()


def dashboards(client, late=None):
    """What history must keep exact over the old dates. It is partial only for the `late` times."""
    answers = [
        get(client, "/v1/stats/spans", **OLD, step="1h", group_by="service,operation"),
        get(client, "/v1/stats/spans", **OLD, step="5m", errors="true"),
        get(client, "/v1/services", **OLD),
        get(client, "/v1/service-graph", **OLD),
        get(client, "/v1/stats/genai", **OLD, group_by="model"),
        get(client, "/v1/stats/genai", **OLD, group_by="attribute:user.id"),
        get(client, "/tempo/api/metrics/query_range", **_TEMPO, q="{} | count_over_time()"),
    ]
    *ours, tempo = answers
    for answer in ours:
        assert "thinned" not in answer
        assert (answer.get("late_spans"), "partial" in answer) == (late, bool(late)), answer
    assert ("status" in tempo) == bool(late)
    return [next(filter(None, map(each.get, _ROWS))) for each in answers]


_ROWS = ("rows", "services", "edges", "series")
_TEMPO = {"start": "2025-03-10T00:00:00Z", "end": "2025-03-12T00:00:00Z", "step": "1d"}
_TEMPO["exemplars"] = "0"
