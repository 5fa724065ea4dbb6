import json
import re

import pytest
from opentelemetry.exporter.zipkin.json.v2 import JsonV2Encoder
from opentelemetry.exporter.zipkin.node_endpoint import NodeEndpoint
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

from trace_platform.ingest.decode import decode
from trace_platform.ingest.formats import zipkin
from trace_platform.spans import tree
from trace_platform_tests.ingest.formats.reading import attributes, placed_spans


def convert(*spans):
    return zipkin.to_protobuf(
        json.dumps([{"traceId": "a1", "id": "1", **s} for s in spans]).encode()
    )


def test_every_field_is_carried():
    source = {
        "parentId": "2",
        "name": "get",
        "kind": "CLIENT",
        "timestamp": 1_700_000_000_000_001,
        "duration": "7",
        "debug": True,
        "localEndpoint": {"serviceName": "web", "ipv4": "10.0.0.1", "ipv6": "::1", "port": 80},
        "remoteEndpoint": {"serviceName": "db", "ipv6": "::2", "port": 5432},
        "annotations": [{"timestamp": 5, "value": "ws"}],
        "tags": {"peer.service": "other", "retries": 3, "error": "timed out"},
    }
    [(span, resource, _)] = placed_spans(convert(source))
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == ("a1".zfill(32), "2".zfill(16))
    assert (span.name, span.kind, span.status.code, span.status.message) == (
        "get",
        3,
        2,
        "timed out",
    )
    assert span.start_time_unix_nano == span.end_time_unix_nano - 7000 == 1_700_000_000_000_001_000
    assert [(event.time_unix_nano, event.name) for event in span.events] == [(5000, "ws")]
    assert attributes(resource) == {"service.name": "web"}
    assert attributes(span) == {
        "error": "timed out",
        "retries": "3",
        "peer.service": "other",
        "zipkin.debug": True,
        "network.local.address": "10.0.0.1",
        "zipkin.localEndpoint.ipv6": "::1",
        "network.local.port": 80,
        "zipkin.remoteEndpoint.serviceName": "db",
        "network.peer.address": "::2",
        "network.peer.port": 5432,
    }


def test_the_sdks_own_encoding_gets_its_scope_and_status_back():
    sent = TracerProvider().get_tracer("lib", "1.2").start_span("work", kind=SpanKind.SERVER)
    sent.set_status(StatusCode.ERROR, "boom")
    sent.end()
    body = JsonV2Encoder().serialize([sent], NodeEndpoint()).encode()
    [(span, _, scope)] = placed_spans(zipkin.to_protobuf(body))
    assert int.from_bytes(span.trace_id) == sent.context.trace_id
    assert (scope.name, scope.version, span.kind) == ("lib", "1.2", 2)
    assert (span.status.code, span.status.message) == (2, "boom")


def test_halves_sent_apart_are_arranged_together():
    client = {"id": "2", "parentId": "1", "kind": "CLIENT", "name": "client", "timestamp": 20}
    server = {"id": "2", "shared": True, "name": "server", "timestamp": 19}
    child = {"id": "3", "parentId": "2", "name": "child"}
    root = {"name": "root", "timestamp": 10}
    spans = [placed_spans(convert(each))[0][0] for each in (child, server, root, client)]
    light = [
        tree.TreeSpan(s.span_id, s.parent_span_id, s.kind, s.start_time_unix_nano, None)
        for s in spans
    ]
    rows = [(spans[row.index].name, row.depth) for row in tree.arrange(light)]
    assert rows == [("root", 0), ("client", 1), ("server", 2), ("child", 3)]


def test_a_span_with_no_time_takes_its_nearest_relatives_and_says_so():
    payload = convert(
        {"id": "1", "timestamp": 10},
        {"id": "2", "timestamp": 20},
        {"id": "3", "annotations": [{"timestamp": 30, "value": "x"}]},
        {"id": "2", "parentId": "1"},
        {"id": "4", "parentId": "3", "duration": 5},
        {"id": "5"},
        {"traceId": "b2"},
    )
    spans = [span for span, _, _ in placed_spans(payload)]
    assert [span.start_time_unix_nano // 1000 for span in spans] == [10, 20, 30, 20, 30, 10, 0]
    assert spans[4].end_time_unix_nano == 35_000
    assert attributes(spans[4]) == {"zipkin.timestamp_absent": True}
    assert attributes(spans[0]) == {"zipkin.duration_absent": True}


def test_the_order_of_tags_makes_no_difference():
    assert convert({"tags": {"a": "1", "b": "2"}}) == convert({"tags": {"b": "2", "a": "1"}})


@pytest.mark.parametrize(("tag", "code"), [("", 2), ("true", 2), ("500", 2), ("false", 0)])
def test_the_error_tag_sets_the_status(tag, code):
    assert placed_spans(convert({"tags": {"error": tag}}))[0][0].status.code == code


def test_an_unusable_id_spoils_only_its_span():
    assert [len(s.span_id) == 8 for s, _, _ in placed_spans(convert({"id": "?"}, {}))] == [0, 1]


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ({"timestamp": "noon"}, r"\[1\].timestamp: expected a number of microseconds"),
        ({"timestamp": 1_700_000_000_000_000_000}, "within 292 years"),
        ({"binaryAnnotations": []}, "only v2"),
    ],
)
def test_a_flawed_span_is_rejected_alone_and_named(span, message):
    [result] = decode([convert({}, span)]).results
    assert (result.accepted, result.rejected) == (1, 1)
    assert re.search(message, result.reason)
