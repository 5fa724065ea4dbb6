"""Importing users' trace files, many records to a commit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from trace_platform.errors import PlatformError
from trace_platform.ingest.append import SpanAppender
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.decode import IngestResult
from trace_platform.ingest.files import BrokenRecord, Item, Record

Outcome = IngestResult | PlatformError
"""What became of a record: its spans' fate, or why it could not be read."""


@dataclass
class ImportReport:
    """How much of an import went in, and how much did not."""

    spans: int = 0
    rejected: int = 0
    """Spans that could be read but not stored."""
    broken: int = 0
    """Records that could not be read, whatever they held."""


def import_records(
    appender: SpanAppender, records: Iterable[Item], complain: Callable[[str], None]
) -> ImportReport:
    """Running it again is safe, since a span sent again counts once."""
    commit = partial(ingest_batch, appender)
    return import_through(commit, appender.settings.ingest_batch_size, records, complain)


def import_through(
    commit: Callable[[Sequence[bytes]], Sequence[Outcome]],
    batch_bytes: int,
    records: Iterable[Item],
    complain: Callable[[str], None],
) -> ImportReport:
    """As `import_records`, with any way to commit a batch of OTLP requests."""
    report = ImportReport()

    def readable() -> Iterator[Record]:
        for record in records:
            if isinstance(record, Record):
                yield record
                continue
            if isinstance(record, BrokenRecord):
                report.broken += 1
            complain(str(record))

    for batch in _batches(readable(), batch_bytes):
        outcomes = commit([record.payload for record in batch])
        for record, outcome in zip(batch, outcomes, strict=True):
            if not isinstance(outcome, IngestResult):
                report.broken += 1
                complain(f"{record.origin}: {outcome}")
                continue
            report.spans += outcome.accepted
            report.rejected += outcome.rejected
            if outcome.rejected:
                complain(f"{record.origin}: {outcome.rejected} rejected: {outcome.reason}")
    return report


def _batches(records: Iterable[Record], most: int) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        if batch and size + len(record.payload) > most:
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += len(record.payload)
    if batch:
        yield batch
