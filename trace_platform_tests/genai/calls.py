"""Making GenAI spans, and deriving them with no lake."""

from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.ingest.decode import decode
from trace_platform.settings import Settings
from trace_platform_tests.spans import payload, span, trace_id

TRACE = trace_id("genai")
WINDOW = {"start": "2025-03-09", "end": "2025-03-13"}


def call(id, parent=None, tokens=None, *, does="chat", trace=TRACE, more=None, **fields):
    attributes = {"gen_ai.operation.name": does}
    if does == "chat":
        attributes |= {"gen_ai.request.model": "gpt-4o", "gen_ai.provider.name": "openai"}
    if tokens is not None:
        attributes["gen_ai.usage.input_tokens"] = tokens
    return span(trace, id=id, parent=parent, attributes=attributes | (more or {}), **fields)


def derived(spans):
    """Rows by span number."""
    rows = GEN_AI.rows(decode([payload(spans)]).spans.select(GEN_AI.columns), Settings())
    return {int(row["span_id"], 16): row for row in rows.to_pylist()}


def get(client, path, **parameters):
    response = client.get(path, params=parameters)
    assert response.status_code == 200, response.text
    return response.json()


def stats(client, **parameters):
    return get(client, "/v1/stats/genai", **WINDOW | parameters)["rows"]
