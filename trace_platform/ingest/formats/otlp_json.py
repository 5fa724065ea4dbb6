"""OTLP/JSON to protobuf.

The readers are made from the message descriptors, so every field of the installed protocol is
carried. Attributes are most of any request and have a direct path.
"""

import functools
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from trace_platform.ingest.formats import fields, json_text
from trace_platform.ingest.formats.fields import FieldError
from trace_platform.tables.attribute_values import MAX_NESTING

# Stores a JSON value in a message that lies inside so many attribute arrays and maps.
_Setter = Callable[[Any, Any, int], None]

_FORMER_NAMES = {
    "resource_spans": ("batches",),
    "scope_spans": ("instrumentationLibrarySpans", "instrumentation_library_spans"),
    "scope": ("instrumentationLibrary", "instrumentation_library"),
}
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
    request = ExportTraceServiceRequest()
    _fill(request, document, _setters(request.DESCRIPTOR), 0)
    return request.SerializeToString()


def is_request(document: dict[str, Any]) -> bool:
    return not document.keys().isdisjoint(_setters(ExportTraceServiceRequest.DESCRIPTOR))


def is_resource_spans(document: dict[str, Any]) -> bool:
    keys = ("scopeSpans", "scope_spans", *_FORMER_NAMES["scope_spans"])
    return not document.keys().isdisjoint(keys)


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
    nests = field.containing_type is AnyValue.DESCRIPTOR

    def set_message(message: Any, source: Any, depth: int) -> None:
        child = getattr(message, name)
        child.SetInParent()
        # One empty level past the limit is enough for the decoder to reject this span alone.
        if depth + nests <= MAX_NESTING:
            _fill(child, source, _setters(descriptor), depth + nests)

    return set_message


def _repeated_message_setter(field: Any) -> _Setter:
    name, descriptor = field.name, field.message_type

    def add_messages(message: Any, items: Any, depth: int) -> None:
        add, setters = getattr(message, name).add, _setters(descriptor)
        for index, item in enumerate(fields.array(items)):
            try:
                _fill(add(), item, setters, depth)
            except FieldError as error:
                raise error.under(index) from None

    return add_messages


def _add_attributes(target: Any, items: Any, depth: int) -> None:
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
