"""One trace, in the documents of Tempo's v1 and v2."""

from google.protobuf.json_format import MessageToDict
from google.protobuf.wrappers_pb2 import BytesValue
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.otlp_protobuf import traces_data
from trace_platform.tables.attribute_values import Json

_PARTIAL_MESSAGE = "The trace has more spans than the limit of a lookup. These are only some."
# Fields 3 and 4 of v2's message: the status PARTIAL, and a text of under 128 bytes.
_PARTIAL_FIELDS = b"\x18\x01\x22%c%b" % (len(_PARTIAL_MESSAGE), _PARTIAL_MESSAGE.encode())


def v1_protobuf(trace: Trace) -> bytes:
    return _completed(trace).SerializeToString()


def v2_protobuf(trace: Trace) -> bytes:
    """The trace is field 1 of the message, as the bytes are of a BytesValue."""
    wrapped = BytesValue(value=v1_protobuf(trace)).SerializeToString()
    return wrapped + (_PARTIAL_FIELDS if trace.partial else b"")


def v1_json(trace: Trace) -> Json:
    """Protobuf's own JSON, which unlike OTLP's has ids in base64 and enums by name."""
    return {"batches": MessageToDict(_completed(trace))["resourceSpans"]}


def v2_json(trace: Trace) -> Json:
    status = {"status": "PARTIAL", "message": _PARTIAL_MESSAGE} if trace.partial else {}
    return {"trace": MessageToDict(_completed(trace)), "metrics": {}, **status}


def _completed(trace: Trace) -> TracesData:
    """Grafana counts on a scope and a status, and hides the spans of an empty resource."""
    data = TracesData.FromString(b"".join(traces_data(trace)))
    for group in data.resource_spans:
        if not group.resource.attributes:
            unknown = AnyValue(string_value="unknown_service")
            group.resource.attributes.add(key="service.name", value=unknown)
        for scoped in group.scope_spans:
            scoped.scope.SetInParent()
            for span in scoped.spans:
                span.status.SetInParent()
    return data
