from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform_tests.spans import post, span, trace_id

WINDOW = {"start": "2025-03-10", "end": "2025-03-11"}


def test_values_are_counted_by_type_scope_and_filter(client):
    codes = [200, 200, 200, "200", "200", [1], "x" * 300]
    spans = [span(trace_id(1), attributes={"code": code}) for code in codes]
    spans += [span(trace_id(2)), span(trace_id(3), service="mail", resource={"code": True})]
    post(client, spans)
    post(client, spans[:2])

    def values(**query):
        answer = client.get("/v1/attribute-values", params={"key": "code", **WINDOW, **query})
        rows = [(row["value"], row["type"], row["count"]) for row in answer.json()["values"]]
        return rows, answer.json()["truncated"]

    commonest, of_mail = [("200", "int", 3), ("200", "string", 2)], [("true", "bool", 1)]
    assert values() == ([*commonest, ("[1]", "nested", 1), *of_mail], False)
    assert values(limit=2) == (commonest, True)
    assert values(scope="resource") == values(service="mail") == (of_mail, False)
    assert values(scope="event") == values(key="other") == ([], False)


def test_a_span_that_is_sent_again_after_it_was_indexed_counts_once(client):
    first, second = (span(trace_id(n), id=1, attributes={"tier": "gold"}) for n in (1, 2))
    post(client, [first])
    list(run_tasks(client.platform.lake, "all", options=TaskOptions(thorough=True)))
    assert client.platform.lake.catalog.snapshot("attribute_index").row_count
    post(client, [first, second])
    found = client.get("/v1/attribute-values?key=tier&start=2025-03-10&end=2025-03-11").json()
    assert [each["count"] for each in found["values"]] == [2]
