"""Making, sending and comparing spans."""

import hashlib
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, TracesData
from prometheus_client import REGISTRY

from trace_platform import times
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.formats import otlp_json
from trace_platform.query.render import json_bytes
from trace_platform.query.traces.lookup import find_trace

MS, SECOND = 10**6, 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
NOON = times.micros(datetime(2025, 3, 10, 12, tzinfo=UTC)) * 1000
"""In nanoseconds, like every time here."""
PROTOBUF = {"Content-Type": "application/x-protobuf"}

_span_ids = itertools.count(2**40)  # Clear of the ids that tests choose.


def moment(nanos):
    return times.from_micros(nanos // 1000)


def trace_id(name):
    """A random-looking id for any name or number."""
    return hashlib.md5(str(name).encode()).hexdigest()


def any_value(value):
    match value:
        case AnyValue():
            return value
        case None:
            return AnyValue()
        case list():
            return AnyValue(array_value={"values": [any_value(item) for item in value]})
        case dict():
            return AnyValue(kvlist_value={"values": key_values(value)})
    kinds = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}
    return AnyValue(**{f"{kinds[type(value)]}_value": value})


def key_values(pairs):
    items = pairs.items() if isinstance(pairs, dict) else pairs or ()
    return [KeyValue(key=key, value=any_value(value)) for key, value in items]


@dataclass
class Sent:
    span: Span
    resource: dict

    @property
    def id(self):
        return int.from_bytes(self.span.span_id)


def span(
    trace,
    *,
    id=None,
    parent=None,
    name="work",
    service="shop",
    start=NOON,
    duration=5 * MS,
    error=False,
    attributes=None,
    resource=None,
    **fields,
):
    """`trace` is a hex id; `id` and `parent` are numbers."""
    message = Span(
        trace_id=bytes.fromhex(trace),
        span_id=(next(_span_ids) if id is None else id).to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + duration,
        attributes=key_values(attributes),
        **({"status": {"code": 2}} if error else {}),
        **fields,
    )
    return Sent(message, {"service.name": service, **(resource or {})})


def payload(spans):
    """A serialized request, from spans or from a message."""
    if hasattr(spans, "SerializeToString"):
        return spans.SerializeToString()
    groups = defaultdict(list)
    for sent in spans:
        groups[tuple(sent.resource.items())].append(sent.span)
    return TracesData(
        resource_spans=[
            {"resource": {"attributes": key_values(resource)}, "scope_spans": [{"spans": group}]}
            for resource, group in groups.items()
        ]
    ).SerializeToString()


def ingest(lake, spans):
    """One commit."""
    [receipt] = ingest_batch(lake.appender, [payload(spans)])
    assert not receipt.rejected, receipt.reason
    return receipt


def post(client, spans):
    return client.post("/v1/traces", content=payload(spans), headers=PROTOBUF)


def by_trace(*payloads):
    """Each span with its resource and scope, serialized and counted, by trace id."""
    traces = defaultdict(Counter)
    for data in payloads:
        for resource in TracesData.FromString(data).resource_spans:
            for scope in resource.scope_spans:
                for each in scope.spans:
                    alone = ResourceSpans(schema_url=resource.schema_url)
                    inner = alone.scope_spans.add(schema_url=scope.schema_url, spans=[each])
                    if resource.HasField("resource"):
                        alone.resource.CopyFrom(resource.resource)
                    if scope.HasField("scope"):
                        inner.scope.CopyFrom(scope.scope)
                    traces[each.trace_id.hex()][alone.SerializeToString()] += 1
    return dict(traces)


def looked_up(lake, trace, **options):
    """A lookup's answer in the form of `by_trace`."""
    document = find_trace(lake.catalog, lake.spans, trace, **options).to_otlp()
    return by_trace(otlp_json.to_protobuf(json_bytes(document)))


def fetched(client, trace):
    response = client.get(f"/v1/traces/{trace}", headers={"Accept": "application/x-protobuf"})
    assert response.status_code == 200, response.text
    return by_trace(response.content)


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"trace_platform_{name}", labels) or 0
