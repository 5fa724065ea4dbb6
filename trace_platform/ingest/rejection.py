"""Stand-ins for spans that could not be read.

Every format is converted to OTLP protobuf before it is decoded. A span that cannot be converted
leaves a stand-in there, so that the decoder counts it and reports the reason with its own.
"""

from opentelemetry.proto.trace.v1.trace_pb2 import Span

STAND_IN_TRACE_ID = b"rejected"
"""Too short for a real id. The stand-in's name holds the reason."""


def stand_in(reason: object) -> Span:
    return Span(trace_id=STAND_IN_TRACE_ID, name=str(reason))
