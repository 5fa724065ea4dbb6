"""Taking erased traces out of the derived tables, at a cost that follows those traces.

The commit that deletes spans marks their dates as out of date. If anything here is skipped or cut
short, the next derive run makes those dates again from all their spans.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.update import derive
from trace_platform.derive.engine.watermarks import covered_version, progress, stale_days
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import add_by, negated
from trace_platform.lake import Lake
from trace_platform.maintenance.compaction.planner import run_name
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.erasure import rows
from trace_platform.maintenance.erasure.rows import RowChoice
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.lease import HeldLease
from trace_platform.maintenance.tasks.derive import derive_table
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.expressions import Compare, OneOf
from trace_platform.times import DAY


@dataclass(frozen=True)
class StoredTraces:
    """Some whole traces, and where their spans are in one snapshot of `trace_spans`."""

    snapshot: Snapshot
    ids: Sequence[str]
    files: Sequence[DataFile]
    days: Collection[int]
    spans: int

    def derived_rows(
        self, lake: Lake, derivation: Derivation, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows that they have in a derived table, worked out from their spans."""
        if self.files:
            only = [OneOf("trace_id", self.ids)]
            spans = NewSpans(lake.spans, self.snapshot, among=self.files, filters=only)
            yield from Deriver(lake.spans, derivation, columns=columns).rows(spans)


def subtract(job: Job, traces: StoredTraces) -> None:
    """Carry one derived table over the commit after the traces' snapshot, which deleted them."""
    lake, before, derivation = job.lake, traces.snapshot, DERIVATIONS[job.table_name]
    with job.lease() as lease, suppress(CommitConflictError):
        job.tell("taking the traces out")
        derive(lake.catalog, lake.spans, job.table_name, as_of=before, check=lease.check)
        stored = job.handle.snapshot
        covered, sealed = covered_version(stored), sealed_days(stored)
        if covered > before.version or stale_days(before, stored, by_span=derivation.by_span):
            return
        take_out = _negative_rows if derivation.additive else _without_rows
        if (change := take_out(job, lease, stored, traces)) is None:
            return

        def require(base: Snapshot) -> None:
            if covered_version(base) != covered or sealed_days(base) != sealed:
                raise CommitConflictError(f"Another run has derived {job.table_name} meanwhile.")

        covering = progress(stored, before.version + 1, ())
        rows.commit(job, lease, replace(change, transactions=covering, require=require))


def cancel_out(job: Job, days: Collection[int]) -> None:
    """Add up a rollup's files of these dates, so that no row names what only erased spans had."""
    with job.lease() as lease:
        stored = job.handle.snapshot
        days = (set(days) & stored.partitions.keys()) - sealed_days(stored)
        for day in sorted(days):
            files = list(stored.partitions[day].files.values())
            if len({run_name(file) for file in files}) > 1:
                rewrite = Rewrite(job.lake, stored, lease.check)
                rewrite.merge(files)
                rows.commit(job, lease, rewrite.change("OPTIMIZE"))
    # The spans gave other rows than were stored, as they may after a setting has changed.
    negative = RowChoice([Compare("count", "<", 0)], days)
    if wrong := {file.day for file in negative.counts(job.lake.scanner, job.handle.snapshot)}:
        derive_table(replace(job, options=replace(job.options, days=wrong)))


def _without_rows(
    job: Job, lease: HeldLease, stored: Snapshot, traces: StoredTraces
) -> CommitRequest:
    choice = RowChoice([OneOf("trace_id", traces.ids)], traces.days)
    return rows.rewritten(job, lease, stored, choice.counts(job.lake.scanner, stored), choice)


def _negative_rows(
    job: Job, lease: HeldLease, stored: Snapshot, traces: StoredTraces
) -> CommitRequest | None:
    """None where the traces' share of the stored rows cannot be told."""
    table, sealed = job.table, pa.array(sealed_days(stored), pa.int64())
    total = table.file_schema.empty_table()
    for piece in traces.derived_rows(job.lake, DERIVATIONS[table.name]):
        lease.check()
        days = pc.divide(piece[table.time_column].cast(pa.int64()), DAY)
        piece = piece.filter(pc.invert(pc.is_in(days, sealed))).cast(total.schema)
        total = add_by(pa.concat_tables([total, piece]), table.maintenance.key)
        total = total.select(table.file_schema.names).cast(table.file_schema)
    if not len(total):
        return CommitRequest(operation="DELETE")
    if _has_folded_names(job, stored, total):
        return None
    added = writer.write(job.lake.store, table, negated(total))
    return CommitRequest(operation="DELETE", add=added)


def _has_folded_names(job: Job, stored: Snapshot, erased: pa.Table) -> bool:
    """A span may be counted in its service's overflow row, or under its own name."""
    if "overflow" not in erased.column_names:
        return False
    moments = erased[job.table.time_column].cast(pa.int64()).unique().to_pylist()
    folded = RowChoice(
        [
            OneOf(job.table.time_column, moments),
            OneOf("service_name", erased["service_name"].drop_null().to_pylist() or [""]),
            Compare("overflow", "=", True),
        ],
        {moment // DAY for moment in moments},
    )
    return bool(pc.any(erased["overflow"]).as_py() or folded.counts(job.lake.scanner, stored))
