"""A recording repeated one copy after another, with one rare value hidden in it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span

from trace_platform.tables.trace_spans import STATUS_ERROR, UNKNOWN_SERVICE
from trace_platform.workloads.recording import restamped, restamped_id

MINUTE_NS = 60 * 10**9
RARE_VALUE = "order-4f9c2e71-needle-8853"
_LONGEST_NS = 60 * MINUTE_NS
_REQUEST_BYTES = 2**20
# Many clocks give whole milliseconds, and engines differ on which step owns a span on its edge.
_OFF_THE_EDGE_NS = 123_456


@dataclass(frozen=True)
class RecordedSpan:
    """What the true answers need of one span. It is read from OTLP without the product's code."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    service: str
    start_ns: int
    duration_ns: int
    failed: bool
    texts: dict[str, str]
    """Its string attributes."""
    numbers: dict[str, float]


class Copies:
    """Makes the OTLP requests of each copy, and says where a recorded span is in that copy.

    Only the hour around the recording's middle is used, and a span recorded twice is sent once.
    """

    def __init__(self, recording: Sequence[bytes], count: int, start_ns: int) -> None:
        self.count, self.start_ns = count, start_ns
        self._requests, self.spans = _excerpt(recording)
        starts = [span.start_ns for span in self.spans]
        self._first_minute = min(starts) // MINUTE_NS * MINUTE_NS
        length = max(starts) + _OFF_THE_EDGE_NS - self._first_minute
        self.period_ns = (length // MINUTE_NS + 1) * MINUTE_NS
        self.end_ns = start_ns + count * self.period_ns

        values = defaultdict[str, set[str]](set)
        for span in self.spans:
            for key, value in span.texts.items():
                values[key].add(value)
        self.rare_key = max(sorted(values), key=lambda key: len(values[key]), default="order.id")
        """The key with the most values, so the hardest to search."""
        self.rare_span = next((s for s in self.spans if self.rare_key in s.texts), self.spans[0])
        self.rare_copy = count // 4

    @property
    def span_count(self) -> int:
        return self.count * len(self.spans)

    @property
    def trace_count(self) -> int:
        return self.count * len({span.trace_id for span in self.spans})

    def shift_ns(self, copy: int) -> int:
        return self.start_ns + copy * self.period_ns - self._first_minute + _OFF_THE_EDGE_NS

    def id_in(self, copy: int, recorded_id: bytes) -> str:
        return restamped_id(recorded_id, copy).hex()

    def requests(self, copy: int) -> list[bytes]:
        requests = self._requests
        if copy == self.rare_copy:
            requests = [self._with_rare_value(request) for request in requests]
        return restamped(requests, copy, self.shift_ns(copy))

    def all_requests(self) -> Iterator[bytes]:
        for copy in range(self.count):
            yield from self.requests(copy)

    def _with_rare_value(self, payload: bytes) -> bytes:
        request = ExportTraceServiceRequest.FromString(payload)
        for _, span in _spans(request):
            if (span.trace_id, span.span_id) == (self.rare_span.trace_id, self.rare_span.span_id):
                known = (each for each in span.attributes if each.key == self.rare_key)
                attribute = next(known, None) or span.attributes.add(key=self.rare_key)
                attribute.value.string_value = RARE_VALUE
        return request.SerializeToString()


def _excerpt(recording: Sequence[bytes]) -> tuple[list[bytes], list[RecordedSpan]]:
    """Small requests are joined, as a Collector's batches are."""
    requests = [ExportTraceServiceRequest.FromString(payload) for payload in recording]
    middle = statistics.median_low(
        span.start_time_unix_nano for request in requests for _, span in _spans(request)
    )
    kept: dict[tuple[bytes, bytes], RecordedSpan] = {}
    payloads = [b""]
    for request in requests:
        for resource in request.resource_spans:
            service = _service(resource)
            for scope in resource.scope_spans:
                for index in reversed(range(len(scope.spans))):
                    span = scope.spans[index]
                    far = abs(span.start_time_unix_nano - middle) > _LONGEST_NS // 2
                    if far or (span.trace_id, span.span_id) in kept:
                        del scope.spans[index]
                    else:
                        kept[span.trace_id, span.span_id] = _recorded(span, service)
        if len(payloads[-1]) > _REQUEST_BYTES:
            payloads.append(b"")
        payloads[-1] += request.SerializeToString()
    return payloads, list(kept.values())


def _spans(request: ExportTraceServiceRequest) -> Iterator[tuple[ResourceSpans, Span]]:
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            yield from ((resource, span) for span in scope.spans)


def _service(resource: ResourceSpans) -> str:
    named = (each for each in resource.resource.attributes if each.key == "service.name")
    return next((each.value.string_value for each in named), UNKNOWN_SERVICE)


def _recorded(span: Span, service: str) -> RecordedSpan:
    texts, numbers = {}, {}
    for attribute in span.attributes:
        kind = attribute.value.WhichOneof("value")
        if kind == "string_value":
            texts[attribute.key] = attribute.value.string_value
        elif kind in ("int_value", "double_value"):
            numbers[attribute.key] = getattr(attribute.value, kind)
    return RecordedSpan(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_span_id,
        service=service,
        start_ns=span.start_time_unix_nano,
        duration_ns=max(span.end_time_unix_nano - span.start_time_unix_nano, 0),
        failed=span.status.code == STATUS_ERROR,
        texts=texts,
        numbers=numbers,
    )
