"""OTLP request bytes to nested Arrow arrays, with no Python work per span."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ptars
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import NDArray
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import limits
from trace_platform.ingest.rejection import stand_in
from trace_platform.ingest.repair import repaired
from trace_platform.storage.parquet.sizes import runs

_FIELD = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class _View:
    """A way to parse one OTLP message in part. Fields are named as `Message.field`."""

    message: str
    kept_as_bytes: frozenset[str]
    only: frozenset[str] | None = None
    """If given, all other fields are skipped."""


# TracesData and ExportTraceServiceRequest are the same on the wire.
_TRACES_DATA = trace_pb2.TracesData.DESCRIPTOR.full_name
# Arrow has no recursive types, so these stay serialized. Few of their values are distinct.
_NESTED = frozenset({"AnyValue.array_value", "AnyValue.kvlist_value"})
_PAIR = _View(common_pb2.KeyValue.DESCRIPTOR.full_name, _NESTED)
# Most pairs of a key and a value repeat, so it pays to decode only the distinct ones.
_OWNERS = ("Resource", "InstrumentationScope", "Span", "Event", "Link")
_REQUEST = _View(_TRACES_DATA, _NESTED | {f"{owner}.attributes" for owner in _OWNERS})
_SERIALIZED_SPANS = _View(_TRACES_DATA, _REQUEST.kept_as_bytes | {"ScopeSpans.spans"})
# A request's lists and nothing else, to count their items at a few bytes each.
_INNERMOST = frozenset({"Resource.entity_refs", "Span.events", "Span.links"})
_OUTER = {"TracesData.resource_spans", "ResourceSpans.resource", "ResourceSpans.scope_spans"}
_OUTLINE = _View(_TRACES_DATA, _INNERMOST, only=_INNERMOST | _OUTER | {"ScopeSpans.spans"})
# A KeyValueList is the same on the wire.
_ARRAY = _View(common_pb2.ArrayValue.DESCRIPTOR.full_name, frozenset({"ArrayValue.values"}))
_UNCOUNTED_BYTES = 2**20
"""So much is parsed before its parts are counted. It can take fifty times that once parsed."""
_CORRUPT_PAIR = b"\x12\x03\x2a\x01\xff"  # Its value is an array that holds only the byte 0xff.


def parse(payloads: Sequence[bytes], most_parts: int | None = None) -> pa.ListArray:
    """One list of ResourceSpans for each payload. Their attributes are left to `parse_pairs`.

    Raises InvalidInputError if one cannot be parsed, or if together they pass a limit of one
    request or have more than `most_parts` resources, scopes, spans, events and links.
    """
    most_parts = min(most_parts or limits.MAX_PARTS_PER_REQUEST, limits.MAX_PARTS_PER_REQUEST)
    if (requests := _parse_in_runs(payloads, most_parts)) is not None:
        return requests
    return _parse_requests(_REQUEST, _within_limits(payloads, most_parts))[1]


def _parse_in_runs(payloads: Sequence[bytes], most_parts: int) -> pa.ListArray | None:
    """Only a large payload is read twice, to count its parts first. None if a limit is passed."""
    sizes = np.array([len(payload) for payload in payloads], np.int64)
    parsed, spans, parts = [], 0, 0
    for run in runs(sizes, _UNCOUNTED_BYTES):
        is_large = sizes[run.start] > _UNCOUNTED_BYTES
        some, requests = _parse_requests(
            _OUTLINE if is_large else _REQUEST, payloads[run.start : run.stop]
        )
        too_large, more_parts = _count(requests)
        spans, parts = spans + len(too_large), parts + more_parts
        if too_large.any() or spans > limits.MAX_SPANS_PER_REQUEST or parts > most_parts:
            return None
        parsed.append(_parse_requests(_REQUEST, some)[1] if is_large else requests)
    return pa.concat_arrays(parsed) if len(parsed) > 1 else next(iter(parsed), None)


def _count(requests: pa.ListArray) -> tuple[NDArray[np.bool_], int]:
    """For each span, whether it has too many events and links; and the parts, but for those."""
    resources = requests.values
    scopes = resources.field("scope_spans").values
    spans = scopes.field("spans").values
    sizes = lengths(spans.field("events")) + lengths(spans.field("links"))
    too_large = sizes > limits.MAX_EVENTS_AND_LINKS_PER_SPAN
    entity_refs = resources.field("resource").field("entity_refs").values
    outer = len(resources) + len(entity_refs) + len(scopes) + len(spans)
    return too_large, outer + int(sizes[~too_large].sum())


def parse_pairs(pairs: pa.BinaryArray) -> pa.RecordBatch:
    """The `key` and `value` of each serialized KeyValue. A corrupt one gets a corrupt array."""
    try:
        return _handler(_PAIR).array_to_record_batch(pairs)
    except ValueError:
        return _handler(_PAIR).list_to_record_batch([*map(_repaired_pair, pairs.to_pylist())])


def count_outer_values(data: bytes) -> int:
    """The values of a serialized array or map, less those within them. Zero if it is corrupt."""
    try:
        return len(_handler(_ARRAY).list_to_record_batch([data])[0].values)
    except ValueError:
        return 0


def _repaired_pair(pair: bytes) -> bytes:
    try:
        return repaired(pair, _descriptor(_PAIR))
    except (DecodeError, InvalidInputError):
        return _CORRUPT_PAIR


def _parse_requests(view: _View, payloads: Sequence[bytes]) -> tuple[list[bytes], pa.ListArray]:
    """The payloads, repaired if they had to be, and the list of ResourceSpans in each."""
    payloads = list(payloads)
    try:
        try:
            return payloads, _handler(view).list_to_record_batch(payloads)[0]
        except ValueError:
            payloads = [repaired(payload, _descriptor(view)) for payload in payloads]
            return payloads, _handler(view).list_to_record_batch(payloads)[0]
    except (ValueError, DecodeError) as error:
        raise InvalidInputError(f"The body is not an OTLP trace request: {error}") from error


def _within_limits(payloads: Sequence[bytes], most_parts: int) -> list[bytes]:
    """The payloads, with a stand-in for each span that has too many events and links."""
    payloads, requests = _parse_requests(_OUTLINE, payloads)
    too_large, parts = _count(requests)
    if len(too_large) > limits.MAX_SPANS_PER_REQUEST:
        raise InvalidInputError(
            f"A request may hold {limits.MAX_SPANS_PER_REQUEST:,} spans at most."
        )
    if parts > most_parts:
        raise InvalidInputError(
            f"A request may hold {most_parts:,} resources, scopes, spans, events and links at most."
        )
    if not too_large.any():
        return payloads
    scopes = requests.values.field("scope_spans")
    spans = scopes.values.field("spans")
    firsts = spans.offsets.take(scopes.offsets.take(requests.offsets)).to_numpy()
    return list(map(_without_spans, payloads, np.split(too_large, firsts[1:-1])))


def _without_spans(payload: bytes, too_large: NDArray[np.bool_]) -> bytes:
    if not too_large.any():
        return payload
    most = limits.MAX_EVENTS_AND_LINKS_PER_SPAN
    replacement = stand_in(f"a span may have {most:,} events and links at most").SerializeToString()
    [payload], _ = _parse_requests(_SERIALIZED_SPANS, [payload])
    request: Any = GetMessageClass(_descriptor(_SERIALIZED_SPANS)).FromString(payload)
    verdicts = iter(too_large)
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            scope.spans[:] = [replacement if next(verdicts) else span for span in scope.spans]
    return bytes(request.SerializeToString())


def lengths(lists: pa.ListArray) -> NDArray[np.int32]:
    return np.asarray(np.diff(lists.offsets.to_numpy()))


@functools.cache
def _descriptor(view: _View) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        inner = [nested for message in file.message_type for nested in message.nested_type]
        for message in (*file.message_type, *inner):
            for field in list(message.field):
                name = f"{message.name}.{field.name}"
                if name in view.kept_as_bytes:
                    field.type = _FIELD.TYPE_BYTES
                    field.ClearField("type_name")
                elif view.only is not None and name not in view.only:
                    message.field.remove(field)
            if view.only is not None:
                message.ClearField("oneof_decl")
        pool.Add(file)
    return pool.FindMessageTypeByName(view.message)


@functools.cache
def _handler(view: _View) -> Any:
    descriptor = _descriptor(view)
    return ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)
