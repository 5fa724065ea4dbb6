"""OTLP request bytes to nested Arrow arrays, with no Python work per span."""

import functools
from collections.abc import Sequence
from typing import Any

import ptars
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from trace_platform.errors import InvalidInputError

_FIELD = descriptor_pb2.FieldDescriptorProto
# Arrow has no recursive types, so these stay serialized. Few of their values are distinct.
_KEPT_AS_BYTES = {("AnyValue", "array_value"), ("AnyValue", "kvlist_value")}


@functools.cache
def _handler() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file.message_type:
            for field in message.field:
                if (message.name, field.name) in _KEPT_AS_BYTES:
                    field.type = _FIELD.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    # TracesData and ExportTraceServiceRequest are the same on the wire.
    descriptor = pool.FindMessageTypeByName(trace_pb2.TracesData.DESCRIPTOR.full_name)
    return ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)


def parse(payloads: Sequence[bytes]) -> pa.ListArray:
    """One list of ResourceSpans for each payload."""
    try:
        return _handler().list_to_record_batch(list(payloads)).column("resource_spans")
    except ValueError as error:
        raise InvalidInputError(f"The body is not an OTLP trace request: {error}") from error
