from trace_platform.ingest.formats import jaeger
from trace_platform_tests.ingest.formats.reading import attributes, placed_spans


def tag(key, kind, value):
    return {"key": key, "type": kind, "value": value}


def convert(**fields):
    span = {"traceID": "a", "spanID": "1", "processID": "p1", "startTime": 100, **fields}
    processes = {"p1": {"serviceName": "web", "tags": [tag("ip", "string", "10.0.0.1")]}}
    return placed_spans(jaeger.convert({"spans": [span], "processes": processes}))[0]


def test_tags_keep_their_types():
    span, resource, _ = convert(
        tags=[
            tag("big", "int64", "9223372036854775807"),
            tag("ratio", "float64", 1),
            tag("blob", "binary", "AAE="),
            tag("flag", "bool", "true"),
            tag("mislabelled", "int64", "many"),
            {"key": "untyped", "value": 2.5},
        ]
    )
    assert {key: repr(value) for key, value in attributes(span).items()} == {
        "big": "9223372036854775807",
        "ratio": "1.0",
        "blob": repr(b"\0\1"),
        "flag": "True",
        "mislabelled": "'many'",
        "untyped": "2.5",
    }
    assert attributes(resource) == {"service.name": "web", "ip": "10.0.0.1"}


def test_tags_that_stand_for_fields_become_those_fields():
    span, _, scope = convert(
        flags=3,
        warnings=["skew"],
        logs=[
            {"timestamp": 101, "fields": [tag("event", "string", "retry"), tag("n", "int64", 2)]}
        ],
        tags=[
            tag("span.kind", "string", "client"),
            tag("error", "bool", True),
            tag("otel.status_description", "string", "boom"),
            tag("otel.library.name", "string", "lib"),
            tag("w3c.tracestate", "string", "a=b"),
        ],
    )
    assert (span.kind, span.status.code, span.status.message) == (3, 2, "boom")
    assert (scope.name, span.trace_state, span.flags) == ("lib", "a=b", 1)
    assert list(attributes(span)) == ["jaeger.flags", "jaeger.warnings"]
    [event] = span.events
    assert (event.time_unix_nano, event.name, attributes(event)) == (101_000, "retry", {"n": 2})


def test_the_parent_is_the_first_child_of_in_the_trace_and_the_rest_are_links():
    references = [("CHILD_OF", "b", "2"), ("FOLLOWS_FROM", "a", "3"), ("CHILD_OF", "a", "4")]
    span, _, _ = convert(
        references=[{"refType": k, "traceID": t, "spanID": s} for k, t, s in references]
    )
    assert span.parent_span_id[-1] == 4
    assert [(link.span_id[-1], *attributes(link).values()) for link in span.links] == [
        (2, "child_of"),
        (3, "follows_from"),
    ]


def test_an_inline_process_and_a_wrapped_duration_are_read():
    span, resource, _ = convert(process={"serviceName": "inline"}, duration=2**64 - 5)
    assert attributes(resource) == {"service.name": "inline"}
    assert span.end_time_unix_nano == 95_000
