"""Queries and their stages as OpenTelemetry spans.

Only queries are traced, never ingest. So an exporter may point at this very server: receiving
these spans makes no more of them.
"""

import os

from trace_platform.telemetry.profile import Profile

_MAX_STAGE_SPANS = 200


class SpanExporter:
    """Configured by the SDK's own `OTEL_*` variables."""

    def __init__(self) -> None:
        # The SDK is slow to import, and most processes export nothing.
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        service = os.environ.get("OTEL_SERVICE_NAME", "trace-platform")
        self._provider = TracerProvider(resource=Resource.create({"service.name": service}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("trace_platform")

    @classmethod
    def from_environment(cls) -> "SpanExporter | None":
        endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        wanted = os.environ.get("OTEL_TRACES_EXPORTER") != "none"
        return cls() if wanted and any(map(os.environ.get, endpoints)) else None

    def export(self, profile: Profile) -> None:
        from opentelemetry.trace import SpanKind, set_span_in_context

        counts = {"store.requests": profile.requests.total(), "store.bytes": profile.bytes}
        root = self._tracer.start_span(
            profile.workload, kind=SpanKind.SERVER, start_time=profile.started_ns, attributes=counts
        )
        for name, began, ended in profile.intervals[:_MAX_STAGE_SPANS]:
            self._tracer.start_span(name, set_span_in_context(root), start_time=began).end(ended)
        root.end()

    def flush(self) -> None:
        self._provider.force_flush()

    def close(self) -> None:
        self._provider.shutdown()
