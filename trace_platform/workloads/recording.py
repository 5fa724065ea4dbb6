"""The OTLP requests that everything else is multiplied from."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform.ingest.batch import decode_in_parts
from trace_platform.ingest.files import Record, read_traces
from trace_platform.workloads.traffic.generator import Traffic

MAX_RECORDING_BYTES = 256 * 2**20
_GENERATED_FROM_NS = 1_750_000_000 * 10**9
_TRACE_GAP_NS = 10 * 10**6


def generated(
    seed: int, traces: int, *, per_request: int = 50, start_ns: int = _GENERATED_FROM_NS
) -> list[bytes]:
    """About 1,000 spans for each second. Fifty traces are about the 512 of an SDK's batch."""
    traffic = Traffic(seed)
    return [
        traffic.request(
            start_ns + first * _TRACE_GAP_NS,
            start_ns + (first + per_request) * _TRACE_GAP_NS,
            traces=per_request,
        ).SerializeToString()
        for first in range(0, traces, per_request)
    ]


def recorded(path: Path) -> list[bytes]:
    """The requests in a file or folder of any kind that `ingest` reads."""
    requests, size = [], 0
    for record in read_traces([str(path)]):
        if not isinstance(record, Record):
            raise InvalidInputError(f"The recording cannot be replayed: {record}")
        requests.append(record.payload)
        if (size := size + len(record.payload)) > MAX_RECORDING_BYTES:
            raise TooLargeError(
                f"A recording may hold {MAX_RECORDING_BYTES // 2**20} MiB of OTLP; {path} has more."
            )
    if not requests or not len(spans_of(requests)):
        raise InvalidInputError(f"{path} holds no spans to replay.")
    return requests


def spans_of(requests: Sequence[bytes]) -> pa.Table:
    """Together the requests may pass the limits that hold for one."""
    tables = []
    for part in decode_in_parts(requests):
        if isinstance(part, InvalidInputError):
            raise part
        tables.append(part.spans)
    return pa.concat_tables(tables).combine_chunks()


def span_count(request: bytes) -> int:
    resources = ExportTraceServiceRequest.FromString(request).resource_spans
    return sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)


def restamped_id(old: bytes, seed: int) -> bytes:
    """The id that a trace or span has in the copy with this seed."""
    return _salted(old, random.Random(seed).getrandbits(128))


def _salted(old: bytes, salt: int) -> bytes:
    if not any(old):
        return old
    return (int.from_bytes(old) ^ salt % (1 << 8 * len(old))).to_bytes(len(old))


def restamped(requests: Sequence[bytes], seed: int, shift_ns: int) -> list[bytes]:
    """The same requests at another time, with ids that no other seed gives."""
    fresh = partial(_salted, salt=random.Random(seed).getrandbits(128))

    def shifted(nanos: int) -> int:
        return (nanos + shift_ns) % 2**64

    copies = []
    for payload in requests:
        request = ExportTraceServiceRequest.FromString(payload)
        for resource in request.resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                span.trace_id, span.span_id = fresh(span.trace_id), fresh(span.span_id)
                span.parent_span_id = fresh(span.parent_span_id)
                span.start_time_unix_nano = shifted(span.start_time_unix_nano)
                span.end_time_unix_nano = shifted(span.end_time_unix_nano)
                for event in span.events:
                    event.time_unix_nano = shifted(event.time_unix_nano)
        copies.append(request.SerializeToString())
    return copies
