"""OTLP request bytes to nested Arrow arrays, with no Python work per span."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import ptars
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from trace_platform.errors import InvalidInputError

_FIELD = descriptor_pb2.FieldDescriptorProto
# Arrow has no recursive types, so these stay serialized. Few of their values are distinct.
_NESTED = frozenset({("AnyValue", "array_value"), ("AnyValue", "kvlist_value")})
# Most pairs of a key and a value repeat, so it pays to decode only the distinct ones.
_PAIRS = _NESTED | {
    (owner, "attributes") for owner in ("Resource", "InstrumentationScope", "Span", "Event", "Link")
}
# The lists of a request, outermost first. Each can be counted once those above it are decoded.
_LEVELS = (
    frozenset({("TracesData", "resource_spans")}),
    frozenset({("ResourceSpans", "scope_spans"), ("Resource", "entity_refs")}),
    frozenset({("ScopeSpans", "spans")}),
    frozenset({("Span", "events"), ("Span", "links")}),
)
# TracesData and ExportTraceServiceRequest are the same on the wire.
_REQUEST, _PAIR = trace_pb2.TracesData.DESCRIPTOR, common_pb2.KeyValue.DESCRIPTOR

MAX_SPANS_PER_REQUEST = 1_000_000
MAX_PARTS_PER_REQUEST = 4_000_000
"""Resources, entity references, scopes, spans, events and links together."""


@functools.cache
def _handler(name: str, kept_as_bytes: frozenset[tuple[str, str]]) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        inner = [nested for message in file.message_type for nested in message.nested_type]
        for message in (*file.message_type, *inner):
            for field in message.field:
                if (message.name, field.name) in kept_as_bytes:
                    field.type = _FIELD.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    descriptor = pool.FindMessageTypeByName(name)
    return ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)


def parse(payloads: Sequence[bytes]) -> pa.ListArray:
    """One list of ResourceSpans for each payload. Their attributes are left to `parse_pairs`."""
    for payload in payloads:
        # An empty part is two bytes on the wire and a hundred decoded, so count before decoding.
        if len(payload) > 2 * MAX_PARTS_PER_REQUEST:
            _require_few_parts(payload)
    requests = _parse(_REQUEST, payloads, _PAIRS)[0]
    scopes = requests.values.field("scope_spans")
    firsts = scopes.values.field("spans").offsets.take(scopes.offsets.take(requests.offsets))
    if np.diff(firsts).max(initial=0) > MAX_SPANS_PER_REQUEST:
        raise InvalidInputError(f"A request may hold {MAX_SPANS_PER_REQUEST:,} spans at most.")
    return requests


def check(payload: bytes) -> None:
    """Raises unless all of it can be parsed."""
    parse([payload])
    _parse(_REQUEST, [payload], _NESTED)


def parse_pairs(pairs: pa.BinaryArray) -> pa.RecordBatch:
    """The `key` and `value` of each serialized KeyValue."""
    return _parse(_PAIR, pairs.to_pylist(), _NESTED)


def _require_few_parts(payload: bytes) -> None:
    for level in _LEVELS:
        if _parts(_parse(_REQUEST, [payload], _PAIRS | level)[0]) > MAX_PARTS_PER_REQUEST:
            raise InvalidInputError(
                f"A request may hold {MAX_PARTS_PER_REQUEST:,} resources, scopes, spans, events "
                "and links at most."
            )


def _parts(values: pa.Array) -> int:
    if pa.types.is_list(values.type):
        return len(values.values) + _parts(values.values)
    if pa.types.is_struct(values.type):
        return sum(_parts(values.field(name)) for name in values.type.names if name != "attributes")
    return 0


def _parse(
    kind: Any, messages: Sequence[bytes], kept_as_bytes: frozenset[tuple[str, str]]
) -> pa.RecordBatch:
    try:
        return _handler(kind.full_name, kept_as_bytes).list_to_record_batch(list(messages))
    except ValueError as error:
        raise InvalidInputError(f"The body is not an OTLP trace request: {error}") from error
