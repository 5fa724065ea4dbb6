"""Several requests in one commit, where a bad one does not sink the others."""

from collections.abc import Sequence

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.append import append_spans
from trace_platform.ingest.decode import Receipt, decode
from trace_platform.lake.lake import Lake
from trace_platform.telemetry import metrics

Outcome = Receipt | InvalidInputError


def ingest_batch(lake: Lake, payloads: Sequence[bytes]) -> list[Outcome]:
    """Commit the good spans of these OTLP requests, and say what became of each request."""
    tables, outcomes = _decode(payloads)
    if tables:
        append_spans(lake, pa.concat_tables(tables))
    for outcome in outcomes:
        if isinstance(outcome, Receipt):
            metrics.INGEST_SPANS.labels("accepted").inc(outcome.accepted)
            metrics.INGEST_SPANS.labels("rejected").inc(outcome.rejected)
    return outcomes


def _decode(payloads: Sequence[bytes]) -> tuple[list[pa.Table], list[Outcome]]:
    try:
        decoded = decode(payloads)
    except InvalidInputError as error:
        if len(payloads) == 1:
            return [], [error]
        half = len(payloads) // 2
        left, right = _decode(payloads[:half]), _decode(payloads[half:])
        return left[0] + right[0], left[1] + right[1]
    return [decoded.spans], [*decoded.receipts]
