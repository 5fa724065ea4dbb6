from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def placed_spans(payload):
    """Each span, with its resource and scope."""
    return [
        (span, resource.resource, scope.scope)
        for resource in ExportTraceServiceRequest.FromString(payload).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def attributes(holder):
    return {
        pair.key: getattr(pair.value, kind) if (kind := pair.value.WhichOneof("value")) else None
        for pair in holder.attributes
    }
