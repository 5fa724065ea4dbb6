"""Several requests in one commit, where a bad one does not sink the others."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.append import SpanAppender
from trace_platform.ingest.decode import Decoded, IngestResult, decode
from trace_platform.telemetry import metrics

# Requests are decoded together while they have at most one resource, scope, span, event or link
# for so many bytes of the batch size. An empty one takes about that much once decoded.
_BYTES_PER_PART = 100
# Rows are committed once they take so many times the batch size.
_MOST_GROWTH = 4


def ingest_batch(
    appender: SpanAppender, payloads: Sequence[bytes]
) -> list[IngestResult | InvalidInputError]:
    """Commit the good spans of these OTLP requests, and say what became of each request.

    That is one commit, unless their rows are too large to decode together.
    """
    outcomes: list[IngestResult | InvalidInputError] = []
    held: list[pa.Table] = []
    batch_size = appender.settings.ingest_batch_size
    for part in decode_in_parts(payloads, batch_size // _BYTES_PER_PART + 1):
        if isinstance(part, InvalidInputError):
            outcomes.append(part)
            continue
        outcomes += part.results
        held.append(part.spans)
        if sum(spans.get_total_buffer_size() for spans in held) > _MOST_GROWTH * batch_size:
            appender.append(pa.concat_tables(held))
            held.clear()
    if held:
        appender.append(pa.concat_tables(held))
    for outcome in outcomes:
        if isinstance(outcome, IngestResult):
            metrics.INGEST_SPANS.labels("accepted").inc(outcome.accepted)
            metrics.INGEST_SPANS.labels("rejected").inc(outcome.rejected)
    return outcomes


def decode_in_parts(
    payloads: Sequence[bytes], most_parts: int | None = None
) -> Iterator[Decoded | InvalidInputError]:
    """All at once if possible, and otherwise in halves until the culprits stand alone."""
    try:
        result: Decoded | InvalidInputError = decode(
            payloads, most_parts if len(payloads) > 1 else None
        )
    except InvalidInputError as error:
        result = InvalidInputError(str(error))  # Its traceback would keep the decoder's arrays.
    if isinstance(result, Decoded) or len(payloads) == 1:
        yield result
    else:
        half = len(payloads) // 2
        yield from decode_in_parts(payloads[:half], most_parts)
        yield from decode_in_parts(payloads[half:], most_parts)
