"""Erasing or changing some rows of any table, by writing their files again."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.lease import HeldLease
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import LAST_ERASURE
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Expression, all_of
from trace_platform.storage.scan.scanner import Scanner

ATTEMPTS = 20
"""Servers replace files of some tables without a lease, and may get in first."""

Edit = Callable[[pa.Table], pa.Table]
"""From the chosen rows to what is left of them."""


@dataclass(frozen=True)
class RowChoice:
    """Which rows of a table an erasure is about."""

    filters: Sequence[Expression] = ()
    days: Collection[int] | None = None
    """The only dates on which to look."""
    test: Callable[[pa.Table], pa.Array | pa.ChunkedArray] | None = None
    """What filters cannot express. A row must pass both."""
    columns: Sequence[str] = ()
    """Those that `test` needs."""

    def found_in(
        self, scanner: Scanner, snapshot: Snapshot, columns: Sequence[str] = ()
    ) -> Iterator[tuple[DataFile, pa.Table]]:
        """The chosen rows in bounded pieces, with at least these columns, and their files."""
        files = [file for file in snapshot.files() if self.days is None or file.day in self.days]
        plan = scanner.plan(snapshot, *self.filters, among=files)
        names = list(dict.fromkeys([snapshot.table.time_column, *self.columns, *columns]))
        for part in plan.parts:
            for rows in scanner.batches(replace(plan, parts=[part]), names):
                if len(chosen := rows.filter(self.test(rows)) if self.test else rows):
                    yield part.file, chosen

    def counts(self, scanner: Scanner, snapshot: Snapshot) -> Counter[DataFile]:
        counts = Counter[DataFile]()
        for file, rows in self.found_in(scanner, snapshot):
            counts[file] += len(rows)
        return counts

    def edited(self, rows: pa.Table, edit: Edit | None) -> pa.Table:
        """The rows without the chosen ones, or with those edited."""
        chosen = matches(rows, all_of(self.filters))
        if self.test:
            chosen = pc.and_(chosen, self.test(rows))
        others = rows.filter(pc.invert(chosen))
        if edit is None or len(others) == len(rows):
            return others
        return pa.concat_tables([others, edit(rows.filter(chosen))])


def erase_rows(job: Job, choice: RowChoice, edit: Edit | None = None) -> Counter[DataFile]:
    """Take the rows out, or edit them, in one commit. Gives how many each file had."""
    counts = choice.counts(job.lake.scanner, job.handle.refresh("maintenance"))
    if not counts or job.options.dry_run:
        return counts
    job.handle.snapshot.require_writable(removing_rows=True)
    with job.lease() as lease:
        for _ in range(ATTEMPTS):
            snapshot = job.handle.refresh("maintenance")
            if not all(map(snapshot.holds, counts)):
                counts = choice.counts(job.lake.scanner, snapshot)
            try:
                if counts:
                    commit(job, lease, rewritten(job, lease, snapshot, counts, choice, edit))
            except CommitConflictError:
                continue
            return counts
    raise CommitConflictError(f"Others keep changing the same rows of {job.table_name}.")


def rewritten(
    job: Job,
    lease: HeldLease,
    snapshot: Snapshot,
    files: Collection[DataFile],
    choice: RowChoice,
    edit: Edit | None = None,
    *,
    erased_days: Collection[int] = (),
) -> CommitRequest:
    """Upload what is left of the files, and give the commit that puts it in their place."""
    rewrite = Rewrite(job.lake, snapshot, lease.check)
    for number, file in enumerate(files, 1):
        job.tell(f"rewriting file {number:,} of {len(files):,}")
        rewrite.filter(file, lambda rows: choice.edited(rows, edit))
    return rewrite.change("SCRUB" if edit else "DELETE", erased_days=erased_days)


def commit(job: Job, lease: HeldLease, change: CommitRequest) -> Snapshot:
    """Commit an erasure, marked so that `checkpoint` clears the log behind it."""
    lease.check()
    marked = replace(change, version_markers=[*change.version_markers, LAST_ERASURE])
    return job.handle.commit(lease.fenced(marked))
