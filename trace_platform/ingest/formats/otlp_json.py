"""OTLP/JSON to protobuf.

The readers are made from the message descriptors, so every field of the installed protocol is
carried. Attributes are most of any request and have a direct path.

A value whose meaning is plain is repaired. Any other flaw leaves a stand-in for each span that it
spoils, so the other spans go in.
"""

import functools
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.ingest import limits
from trace_platform.ingest.formats import fields, json_text
from trace_platform.ingest.formats.fields import FieldError
from trace_platform.ingest.rejection import stand_in
from trace_platform.tables.attribute_values import MAX_NESTING

# Stores a JSON value in a message that lies inside so many attribute arrays and maps.
_Setter = Callable[[Any, Any, int], None]

_FORMER_NAMES = {
    "resource_spans": ("batches",),
    "scope_spans": ("instrumentationLibrarySpans", "instrumentation_library_spans"),
    "scope": ("instrumentationLibrary", "instrumentation_library"),
}
_RESOURCE_SPANS_KEYS = ("resourceSpans", "resource_spans", *_FORMER_NAMES["resource_spans"])
_SCOPE_SPANS_KEYS = ("scopeSpans", "scope_spans", *_FORMER_NAMES["scope_spans"])
_NESTING_KEYS = ("arrayValue", "array_value", "kvlistValue", "kvlist_value")
_ID_BYTES = {
    "trace_id": fields.TRACE_ID_BYTES,
    "span_id": fields.SPAN_ID_BYTES,
    "parent_span_id": fields.SPAN_ID_BYTES,
}
_SCALARS: dict[int, Callable[[Any], Any]] = {
    FieldDescriptor.TYPE_STRING: fields.text,
    FieldDescriptor.TYPE_BOOL: fields.boolean,
    FieldDescriptor.TYPE_DOUBLE: fields.double,
    FieldDescriptor.TYPE_BYTES: fields.binary,
    FieldDescriptor.TYPE_INT32: lambda value: fields.integer(value, fields.INT32),
    FieldDescriptor.TYPE_INT64: lambda value: fields.integer(value, fields.INT64),
    FieldDescriptor.TYPE_UINT32: lambda value: fields.integer(value, fields.UINT32),
    FieldDescriptor.TYPE_UINT64: lambda value: fields.integer(value, fields.UINT64),
    FieldDescriptor.TYPE_FIXED32: lambda value: fields.integer(value, fields.UINT32),
    FieldDescriptor.TYPE_FIXED64: lambda value: fields.integer(value, fields.UINT64),
}


def to_protobuf(body: bytes) -> bytes:
    """The serialized ExportTraceServiceRequest for an OTLP/JSON request body."""
    if not body or body.isspace():
        return b""
    return convert(json_text.parse(body))


def convert(document: Any) -> bytes:
    """The serialized ExportTraceServiceRequest for one parsed request."""
    count = 0
    for resource in _listed(document, *_RESOURCE_SPANS_KEYS):
        for scope in _listed(resource, *_SCOPE_SPANS_KEYS) or [None]:
            if (count := count + _span_count(scope)) > limits.MAX_SPANS_PER_REQUEST:
                most = limits.MAX_SPANS_PER_REQUEST
                raise FieldError(f"a request may hold {most:,} spans at most")
    request = ExportTraceServiceRequest()
    fill(request, document)
    return request.SerializeToString()


def fill(message: Any, source: Any) -> None:
    """Sets the fields of any OTLP message from its parsed JSON, or raises FieldError."""
    _fill(message, source, _setters(message.DESCRIPTOR), 0)


def is_request(document: dict[str, Any]) -> bool:
    return not document.keys().isdisjoint(_RESOURCE_SPANS_KEYS)


def is_resource_spans(document: dict[str, Any]) -> bool:
    return not document.keys().isdisjoint(_SCOPE_SPANS_KEYS)


def _fill(message: Any, source: Any, setters: dict[str, _Setter], depth: int) -> None:
    if type(source) is not dict:
        raise fields.unexpected("an object", source)
    for key, value in source.items():
        setter = setters.get(key)
        if setter is not None and value is not None:
            try:
                setter(message, value, depth)
            except FieldError as error:
                raise error.under(key) from None


@functools.cache
def _setters(descriptor: Any) -> dict[str, _Setter]:
    setters = {}
    for field in descriptor.fields:
        setter = _setter(field)
        for key in (field.name, field.json_name, *_FORMER_NAMES.get(field.name, ())):
            setters[key] = setter
    return setters


def _setter(field: Any) -> _Setter:
    name = field.name
    if field.message_type is None:
        read = _scalar_reader(field)
        if field.is_repeated:
            return lambda message, values, _: getattr(message, name).extend(
                [read(value) for value in fields.array(values)]
            )
        return lambda message, value, _: setattr(message, name, read(value))
    if not field.is_repeated:
        return _message_setter(field)
    if field.message_type is KeyValue.DESCRIPTOR:
        return lambda message, items, depth: _add_attributes(getattr(message, name), items, depth)
    return _repeated_message_setter(field)


def _message_setter(field: Any) -> _Setter:
    name, descriptor = field.name, field.message_type
    levels = 1 if field.containing_type is AnyValue.DESCRIPTOR else 0
    read = _fill_value if descriptor is AnyValue.DESCRIPTOR else _fill

    def set_message(message: Any, source: Any, depth: int) -> None:
        child = getattr(message, name)
        child.SetInParent()
        # One empty level past the limit is enough for the decoder to reject this span alone.
        if depth + levels <= MAX_NESTING:
            read(child, source, _setters(descriptor), depth + levels)

    return set_message


def _repeated_message_setter(field: Any) -> _Setter:
    name, descriptor = field.name, field.message_type
    reject = _REJECTERS.get(descriptor.name)

    def add_messages(message: Any, items: Any, depth: int) -> None:
        add, setters = getattr(message, name).add, _setters(descriptor)
        read = _fill_value if descriptor is AnyValue.DESCRIPTOR else _fill
        for index, item in enumerate(fields.array(items)):
            child = add()
            try:
                read(child, item, setters, depth)
            except FieldError as error:
                error.under(index)
                if reject is None:
                    raise
                child.Clear()
                reject(child, item, stand_in(error.under(field.json_name)))

    return add_messages


def _reject_span(message: Any, source: Any, rejected: Span) -> None:
    message.CopyFrom(rejected)


def _reject_scope(message: Any, source: Any, rejected: Span) -> None:
    message.spans.extend([rejected] * _span_count(source))


def _reject_resource(message: Any, source: Any, rejected: Span) -> None:
    for scope in _listed(source, *_SCOPE_SPANS_KEYS) or [None]:
        _reject_scope(message.scope_spans.add(), scope, rejected)


def _span_count(scope: Any) -> int:
    """Spans that cannot be counted are reported as one."""
    return max(len(_listed(scope, "spans")), 1)


def _listed(source: Any, *keys: str) -> list[Any]:
    lists = [source.get(key) for key in keys] if type(source) is dict else []
    return [item for items in lists if type(items) is list for item in items]


# A flaw goes no further than these.
_REJECTERS = {"Span": _reject_span, "ScopeSpans": _reject_scope, "ResourceSpans": _reject_resource}


def _fill_value(value: Any, source: Any, setters: dict[str, _Setter], depth: int) -> None:
    """An attribute's value that belies its stated type, or states none, is kept as written."""
    if type(source) is not dict:
        _set_plain(value, source, depth)
        return
    try:
        _fill(value, source, setters, depth)
    except FieldError:
        key, written = next(
            pair for pair in source.items() if pair[0] in setters and pair[1] is not None
        )
        if key in _NESTING_KEYS and type(written) is not list:
            raise
        value.Clear()
        if key in _NESTING_KEYS:
            _fill(value, {key: {"values": written}}, setters, depth)
        elif key in ("intValue", "int_value") and _is_number(written):
            value.double_value = fields.double(written)
        else:
            _set_plain(value, written, depth)


def _is_number(written: Any) -> bool:
    try:
        fields.double(written)
    except FieldError:
        return False
    return True


def _set_plain(value: Any, source: Any, depth: int) -> None:
    """Sets an AnyValue from JSON that does not state its type."""
    match source:
        case str():
            value.string_value = source
        case bool():
            value.bool_value = source
        case int() if source in fields.INT64:
            value.int_value = source
        case int() | float():
            value.double_value = fields.double(source)
        case list():
            value.array_value.SetInParent()
            for item in source if depth < MAX_NESTING else ():
                _set_plain(value.array_value.values.add(), item, depth + 1)
        case dict():
            value.kvlist_value.SetInParent()
            if depth < MAX_NESTING:
                _add_plain_attributes(value.kvlist_value.values, source, depth + 1)


def _add_plain_attributes(target: Any, source: dict[str, Any], depth: int) -> None:
    for key, item in source.items():
        _set_plain(target.add(key=key, value={}).value, item, depth)


def _add_attributes(target: Any, items: Any, depth: int) -> None:
    if type(items) is dict:
        _add_plain_attributes(target, items, depth)
        return
    add = target.add
    for index, item in enumerate(fields.array(items)):
        attribute = add()
        try:
            value = item["value"]
            if len(item) == 2 and len(value) == 1:
                attribute.key = item["key"]
                if "stringValue" in value:
                    attribute.value.string_value = value["stringValue"]
                    continue
                if "intValue" in value:
                    attribute.value.int_value = fields.integer(value["intValue"], fields.INT64)
                    continue
        except (KeyError, TypeError, FieldError):
            pass  # The general reader takes the other spellings, or says what is wrong.
        try:
            _fill(attribute, item, _setters(KeyValue.DESCRIPTOR), depth)
        except FieldError as error:
            raise error.under(index) from None


def _scalar_reader(field: Any) -> Callable[[Any], Any]:
    if size := _ID_BYTES.get(field.name):
        return lambda value: fields.identifier(value, size)
    if field.name.endswith("time_unix_nano"):
        return fields.unix_nanoseconds
    if field.name.startswith("dropped_"):
        return fields.count
    if field.enum_type is not None:
        return _enum_reader(field.enum_type)
    return _SCALARS[field.type]


def _enum_reader(enum: Any) -> Callable[[Any], int]:
    numbers = {value.name: value.number for value in enum.values}
    short = {name.rpartition("_")[2]: number for name, number in numbers.items()}

    def read(value: Any) -> int:
        if type(value) is not str or value.lstrip("-").isdecimal():
            return fields.integer(value, fields.INT32)
        number: int | None = numbers.get(value.upper(), short.get(value.upper()))
        if number is None:
            raise fields.unexpected(f"a number or one of {', '.join(numbers)}", value)
        return number

    return read
