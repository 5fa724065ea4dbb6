"""The only changes that a derived table's sealed rows undergo, from sealing to expiry."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.derive.engine.seals import (
    numbers_by_day,
    sealed_days,
    thinned_days,
    transaction_for,
)
from trace_platform.derive.engine.watermarks import (
    covered_version,
    invalidation_markers,
    stale_days,
)
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import with_columns
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.job import Details, Job
from trace_platform.maintenance.lease import LeaseError
from trace_platform.maintenance.retention.wanted import distinct_ids
from trace_platform.maintenance.retention_periods import first_day_within, history_of
from trace_platform.maintenance.tasks import derive
from trace_platform.storage.delta.files import Action, DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import (
    ERASED,
    FORMAT_PROPERTY,
    HISTORY_LOST,
    MESSAGES_CHECKED,
    OLDEST_READER_PROPERTY,
    SEALED,
    SEALED_FORMATS,
)
from trace_platform.tables.gen_ai_spans import CONTENT, GEN_AI_SPANS
from trace_platform.tables.trace_spans import TRACE_SPANS

_MESSAGES = (*CONTENT, "error_message")
"""A provider's error often quotes the prompt."""


def seal(job: Job, spans: Snapshot, days: Collection[int]) -> None:
    """Make these dates final in each table that is to outlive their spans. It must be derived."""
    for name in SEALED_FORMATS:
        handle = job.lake.catalog.handle(name)
        derived, first = handle.refresh("maintenance"), _first_sealed_day(job, name)
        # What is derived from a date that was thinned earlier is not the whole of it.
        new = {day for day in days if day >= first} - sealed_days(derived) - thinned_days(spans)
        if new:
            seals = {transaction_for(SEALED, day): covered_version(derived) for day in new}
            handle.commit(
                CommitRequest(
                    operation="SEAL",
                    transactions=seals,
                    metadata=_shutting_out_older_releases(derived),
                    require=partial(_require_derived, spans, new),
                )
            )


def needs_expiring(job: Job) -> bool:
    return bool(_expired_days(job) or _unchecked_days(job))


def expire(job: Job) -> Details:
    """Drop a table's sealed dates that have outlived its retention, and messages without spans."""
    if not needs_expiring(job):
        return {}
    days = _expired_days(job)
    files = _files_of(job.handle.snapshot, days)
    details = {
        "dates_dropped": len(days),
        "rows_dropped": sum(file.rows or 0 for file in files),
        "bytes_dropped": sum(file.size for file in files),
    }
    if days and not job.options.dry_run:
        with job.lease() as lease:
            unsealed = [
                transaction_for(kind, day) for day in days for kind in (SEALED, HISTORY_LOST)
            ]
            change = CommitRequest(
                operation="DELETE",
                remove=_files_of(job.handle.refresh("maintenance"), days),
                transactions=dict.fromkeys(unsealed, -1),
                # Traces that are still kept on these dates are derived again.
                version_markers=invalidation_markers(days),
            )
            job.handle.commit(lease.fenced(change))
        with suppress(LeaseError):  # Queries use the spans until the holder has derived them.
            derive.derive_table(replace(job, task="derive"))
    stripped = drop_orphaned_messages(job)
    return (details if days else {}) | ({"dates_losing_messages": stripped} if stripped else {})


def drop_orphaned_messages(job: Job) -> int:
    """Empty the messages of sealed calls whose traces are gone. Returns the dates looked at."""
    if not (days := _unchecked_days(job)) or job.options.dry_run:
        return len(days)
    scanner, spans = job.lake.scanner, job.lake.catalog.snapshot(TRACE_SPANS)
    with job.lease() as lease:
        for day in sorted(days):
            job.tell("dropping the messages of traces that are gone")
            calls = job.handle.refresh("maintenance")
            plan = scanner.plan(spans, among=_files_of(spans, [day]))
            stored = distinct_ids(scanner.batches(plan, ["trace_id"]))
            rewrite = Rewrite(job.lake, calls, lease.check)
            for file in _files_of(calls, [day]):
                rewrite.filter(file, partial(_without_messages, stored))
            checked = {transaction_for(MESSAGES_CHECKED, day): spans.version}
            change = replace(rewrite.change("UPDATE", erased_days=()), transactions=checked)
            job.handle.commit(lease.fenced(change))
    return len(days)


def _first_sealed_day(job: Job, name: str) -> int:
    age = history_of(job.lake, job.lake.catalog.handle(name).table)
    return first_day_within(job, age) if age else 0


def _expired_days(job: Job) -> set[int]:
    first = _first_sealed_day(job, job.table_name)
    return {day for day in sealed_days(job.handle.snapshot) if day < first}


def _unchecked_days(job: Job) -> set[int]:
    """The sealed dates that have lost spans since their messages were last looked at."""
    if job.table_name != GEN_AI_SPANS.name:
        return set()
    calls = job.handle.refresh("maintenance")
    if not (sealed := sealed_days(calls)):
        return set()
    losses = numbers_by_day(job.lake.catalog.handle(TRACE_SPANS).refresh("maintenance"), ERASED)
    checked = numbers_by_day(calls, MESSAGES_CHECKED)
    return {d for d in sealed & calls.partitions.keys() if losses.get(d, -1) > checked.get(d, -1)}


def _without_messages(stored_traces: pa.Array, calls: pa.Table) -> pa.Table:
    has_spans = pc.is_in(calls["trace_id"], stored_traces)
    emptied = {name: pc.if_else(has_spans, calls[name], None) for name in _MESSAGES}
    return with_columns(calls, **emptied).cast(calls.schema)


def _files_of(snapshot: Snapshot, days: Iterable[int]) -> list[DataFile]:
    partitions = (snapshot.partitions[day] for day in days if day in snapshot.partitions)
    return [file for partition in partitions for file in partition.files.values()]


def _require_derived(spans: Snapshot, days: set[int], derived: Snapshot) -> None:
    stale = stale_days(spans, derived, by_span=DERIVATIONS[derived.table.name].by_span)
    if days & (stale | {file.day for file in newer_files(spans, covered_version(derived))}):
        raise CommitConflictError(f"{derived.table.name} is behind, so its dates cannot be sealed.")


def _shutting_out_older_releases(derived: Snapshot) -> Action | None:
    needed, properties = SEALED_FORMATS[derived.table.name], derived.properties
    raised = {
        name: str(needed)
        for name in (FORMAT_PROPERTY, OLDEST_READER_PROPERTY)
        if int(properties.get(name, 1)) < needed
    }
    return derived.metadata | {"configuration": properties | raised} if raised else None
