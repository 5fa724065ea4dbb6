"""A trace as OTLP's protobuf. A large one is written a column at a time, in the wire format.

A message is its fields end to end, in any order. In a column of fields, null is one left out.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import (
    ResourceSpans,
    ScopeSpans,
    Span,
    Status,
    TracesData,
)

from trace_platform.ingest.formats import otlp_json
from trace_platform.query.json_text import Offsets, offsets_and_bytes, only
from trace_platform.query.render import Piece
from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.otlp_columns import dropped, grouped, has_status
from trace_platform.query.traces.span_columns import (
    PLAIN_DECIMAL,
    PLAIN_INTEGER,
    Attributes,
    Columns,
    Nanoseconds,
    binaries,
    owners,
    starts_and_ends,
    unnested,
    unsigned,
)
from trace_platform.query.traces.span_size import require_writable
from trace_platform.tables.attribute_values import DOUBLE, INTEGER, STRING, Json
from trace_platform.telemetry.profile import stage

Fields: TypeAlias = pa.Array

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # Protobuf's wire types.
_DEEPEST = 200


def traces_data(trace: Trace) -> list[Piece]:
    """The pieces of one serialized TracesData."""
    if not trace.is_large:
        document = trace.to_otlp()
        with stage("materialize"):
            return [otlp_json.convert(document)]
    with stage("materialize"):
        require_writable(trace.spans)
        return written_by_columns(trace.spans)


def written_by_columns(spans: pa.Table) -> list[Piece]:
    """The pieces of one serialized TracesData that holds these rows of `trace_spans`."""
    written: list[Piece] = []
    for resource in grouped(spans, lambda rows, *_: _spans(rows)):
        scopes: list[Piece] = []
        for scope in resource.pop("scopeSpans"):
            its_spans = scope.pop("spans")
            head = _serialized(scope, ScopeSpans())
            scopes += _framed(ResourceSpans.SCOPE_SPANS_FIELD_NUMBER, [head, *its_spans])
        head = _serialized(resource, ResourceSpans())
        written += _framed(TracesData.RESOURCE_SPANS_FIELD_NUMBER, [head, *scopes])
    return written


def _spans(spans: Columns) -> Fields:
    starts, ends = starts_and_ends(spans)
    status = _message(
        _text(Status.MESSAGE_FIELD_NUMBER, spans["status_message"]),
        _count(Status.CODE_FIELD_NUMBER, spans["status_code"]),
    )
    span = _message(
        _id(Span.TRACE_ID_FIELD_NUMBER, spans["trace_id"]),
        _id(Span.SPAN_ID_FIELD_NUMBER, spans["span_id"]),
        _text(Span.TRACE_STATE_FIELD_NUMBER, spans["trace_state"]),
        _id(Span.PARENT_SPAN_ID_FIELD_NUMBER, spans["parent_span_id"]),
        _text(Span.NAME_FIELD_NUMBER, spans["span_name"]),
        _count(Span.KIND_FIELD_NUMBER, spans["span_kind"]),
        _fixed(Span.START_TIME_UNIX_NANO_FIELD_NUMBER, starts),
        _fixed(Span.END_TIME_UNIX_NANO_FIELD_NUMBER, ends),
        _attributes(Span.ATTRIBUTES_FIELD_NUMBER, spans),
        _count(Span.DROPPED_ATTRIBUTES_COUNT_FIELD_NUMBER, dropped(spans, "attributes")),
        _events(spans, starts),
        _count(Span.DROPPED_EVENTS_COUNT_FIELD_NUMBER, dropped(spans, "events")),
        _links(spans),
        _count(Span.DROPPED_LINKS_COUNT_FIELD_NUMBER, dropped(spans, "links")),
        _delimited(Span.STATUS_FIELD_NUMBER, only(status, has_status(spans))),
        _flags(Span.FLAGS_FIELD_NUMBER, spans["flags"]),
    )
    return _delimited(ScopeSpans.SPANS_FIELD_NUMBER, span)


def _events(spans: Columns, starts: Nanoseconds) -> Fields:
    offsets, events = unnested(spans["events"])
    times = starts[owners(offsets)] + unsigned(events["offset_ns"])
    event = _message(
        _fixed(Span.Event.TIME_UNIX_NANO_FIELD_NUMBER, times),
        _text(Span.Event.NAME_FIELD_NUMBER, events["name"]),
        _attributes(Span.Event.ATTRIBUTES_FIELD_NUMBER, events),
        _count(Span.Event.DROPPED_ATTRIBUTES_COUNT_FIELD_NUMBER, events["dropped_attributes"]),
    )
    return _repeated(Span.EVENTS_FIELD_NUMBER, offsets, event)


def _links(spans: Columns) -> Fields:
    offsets, links = unnested(spans["links"])
    link = _message(
        _id(Span.Link.TRACE_ID_FIELD_NUMBER, links["trace_id"]),
        _id(Span.Link.SPAN_ID_FIELD_NUMBER, links["span_id"]),
        _text(Span.Link.TRACE_STATE_FIELD_NUMBER, links["trace_state"]),
        _attributes(Span.Link.ATTRIBUTES_FIELD_NUMBER, links),
        _count(Span.Link.DROPPED_ATTRIBUTES_COUNT_FIELD_NUMBER, links["dropped_attributes"]),
        _flags(Span.Link.FLAGS_FIELD_NUMBER, links["flags"]),
    )
    return _repeated(Span.LINKS_FIELD_NUMBER, offsets, link)


def _attributes(number: int, rows: Columns) -> Fields:
    attributes = Attributes.of(rows)
    texts = attributes.texts
    is_text = attributes.having(STRING)
    is_whole = attributes.having(INTEGER, PLAIN_INTEGER)
    is_real = attributes.having(DOUBLE, PLAIN_DECIMAL)
    is_other = ~(is_text | is_whole | is_real)

    def written_singly(value: Json | None) -> bytes | None:
        return None if value is None else _serialized(value, AnyValue())

    wholes, reals = unsigned(texts.filter(is_whole)), texts.filter(is_real).cast(pa.float64())
    by_type = [
        _delimited(AnyValue.STRING_VALUE_FIELD_NUMBER, texts.filter(is_text)),
        _tagged(AnyValue.INT_VALUE_FIELD_NUMBER, _VARINT, _varints(wholes)),
        _fixed(AnyValue.DOUBLE_VALUE_FIELD_NUMBER, reals.to_numpy().view(np.uint64)),
        attributes.written_singly(is_other, written_singly),
    ]
    places = np.concatenate([*map(np.flatnonzero, (is_text, is_whole, is_real, is_other))])
    values = pa.concat_arrays(by_type).take(np.argsort(places, kind="stable"))
    pair = _message(
        _text(KeyValue.KEY_FIELD_NUMBER, attributes.keys),
        _delimited(KeyValue.VALUE_FIELD_NUMBER, values),
    )
    return _repeated(number, attributes.offsets, pair)


def _serialized(document: Json, message: Message) -> bytes:
    written: bytes = ParseDict(document, message, max_recursion_depth=_DEEPEST).SerializeToString()
    return written


def _framed(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    """One field that holds the message which these pieces make."""
    length = _varints(np.array([sum(map(len, pieces))]))
    return [_tagged(number, _DELIMITED, length)[0].as_py(), *pieces]


def _message(*fields: Fields) -> pa.Array:
    return pc.binary_join_element_wise(*fields, b"", null_handling="replace")


def _repeated(number: int, offsets: Offsets, messages: pa.Array) -> Fields:
    bounds, data = offsets_and_bytes(_delimited(number, messages))
    return binaries(bounds[offsets], data)


def _text(number: int, texts: pa.Array) -> Fields:
    return _delimited(number, only(texts, pc.not_equal(texts, "")))


def _id(number: int, digits: pa.Array) -> Fields:
    """Digits that spell no bytes, which only another tool can have written, are left out."""
    usable = pc.match_substring_regex(digits, "^([0-9a-fA-F]{2})+$").fill_null(False)
    bounds, data = offsets_and_bytes(pc.if_else(usable, digits, ""))
    spelled = bytes.fromhex(data[bounds[0] : bounds[-1]].to_pybytes().decode())
    ids = binaries((bounds - bounds[0]) // 2, pa.py_buffer(spelled))
    return _delimited(number, only(ids, usable))


def _count(number: int, integers: pa.Array) -> Fields:
    values = unsigned(integers)
    return only(_tagged(number, _VARINT, _varints(values)), values != 0)


def _flags(number: int, integers: pa.Array) -> Fields:
    values = unsigned(integers).astype(np.uint32)
    return only(_fixed(number, values), values != 0)


def _fixed(number: int, values: NDArray[np.unsignedinteger]) -> Fields:
    width = values.itemsize
    data = pa.py_buffer(values.astype(f"<u{width}"))
    written = binaries(np.arange(len(values) + 1, dtype=np.int32) * width, data)
    return _tagged(number, _FIXED_64 if width == 8 else _FIXED_32, written)


def _delimited(number: int, values: pa.Array) -> Fields:
    lengths = _varints(np.diff(offsets_and_bytes(values)[0]))
    return _tagged(number, _DELIMITED, lengths, values.cast(pa.binary()))


def _tagged(number: int, wire_type: int, *parts: pa.Array) -> Fields:
    tag = _varints(np.array([number << 3 | wire_type]))[0]
    return pc.binary_join_element_wise(tag, *parts, b"")


def _varints(values: NDArray[np.integer]) -> pa.Array:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    rest = values[:, None] >> np.arange(0, 7 * width, 7, dtype=values.dtype)
    continued, used = rest > 127, rest > 0
    used[:, 0] = True
    data = np.where(continued, rest | 128, rest).astype(np.uint8)[used]
    offsets = np.zeros(len(values) + 1, np.int32)
    offsets[1:] = np.flatnonzero(~continued[used]) + 1
    return binaries(offsets, pa.py_buffer(data))
