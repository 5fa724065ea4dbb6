"""An application with OpenTelemetry's SDK at its defaults. It runs in a worker."""

import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from trace_platform.bench.s3 import HOST

SERVICE = "bench-sdk"
SPANS_PER_SECOND = 500
_BURST = 10


class Application:
    """Exports spans through an SDK with default settings, to show whether any are dropped."""

    def connect(self, port: int) -> None:
        exporter = OTLPSpanExporter(endpoint=f"http://{HOST}:{port}/v1/traces")
        self._provider = TracerProvider(resource=Resource.create({"service.name": SERVICE}))
        self._provider.add_span_processor(BatchSpanProcessor(exporter))

    def emit(self, seconds: float) -> int:
        """How many spans it made."""
        tracer, began, made = self._provider.get_tracer(SERVICE), time.monotonic(), 0
        while made < seconds * SPANS_PER_SECOND:
            with tracer.start_as_current_span("request"):
                for step in range(_BURST - 1):
                    tracer.start_span("step", attributes={"step": step}).end()
            made += _BURST
            time.sleep(max(0, began + made / SPANS_PER_SECOND - time.monotonic()))
        self._provider.shutdown()
        return made
