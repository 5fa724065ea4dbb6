"""Scans: plan from cached footers, fetch all ranges at once, and decode as they arrive."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from trace_platform.storage.cache import ByteCache
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.footer import Footer, read_footer
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.decoding import FetchedGroups, scan_schema
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Expression, OneOf, columns_of, describe
from trace_platform.storage.scan.fetching import RangeFetcher
from trace_platform.storage.scan.plan import ScanPlan, prune_files, prune_groups
from trace_platform.storage.scan.ranges import PIECE_BYTES, RangeRead, range_reads
from trace_platform.storage.store import Store
from trace_platform.tables.declaration import Table
from trace_platform.telemetry.profile import ScanNote, current_profile, stage

_FOOTERS_AT_ONCE = 1024


class Scanner:
    """Reads the rows of any table that pass some filters. It keeps the caches that scans share."""

    def __init__(self, store: Store, footer_bytes: int, range_bytes: int) -> None:
        self._store = store
        self.footer_cache = ByteCache[Footer]("footers", footer_bytes, lambda footer: footer.size)
        self.range_cache = ByteCache[bytes]("ranges", range_bytes, len)

    def footers(self, table: Table, files: Sequence[DataFile]) -> list[Footer]:
        def load(file: DataFile) -> Footer:
            footer = read_footer(self._store, table, file)
            self.footer_cache.put(file.key, footer)
            return footer

        cached = [self.footer_cache.get(file.key) for file in files]
        if all(cached):
            return list(filter(None, cached))
        with stage("footers"):
            missing = [file for file, footer in zip(files, cached, strict=True) if not footer]
            loaded = iter(self._store.map(load, missing))
            return [footer or next(loaded) for footer in cached]

    def plan(
        self, snapshot: Snapshot, *filters: Expression, among: Iterable[DataFile] | None = None
    ) -> ScanPlan:
        """The row groups that may hold rows passing every filter, among all files or some."""
        with stage("prune"):
            files, parts = prune_files(snapshot, filters, among), []
            for first in range(0, len(files), _FOOTERS_AT_ONCE):
                if budget := current_budget():
                    budget.check_time()
                some = files[first : first + _FOOTERS_AT_ONCE]
                for file, footer in zip(some, self.footers(snapshot.table, some), strict=True):
                    if (part := prune_groups(file, footer, filters)).groups:
                        parts.append(part)
        return ScanPlan(snapshot, filters, len(files), parts)

    def batches(
        self, plan: ScanPlan, columns: Sequence[str] | None = None, *, at_once: bool = False
    ) -> Iterator[pa.Table]:
        """The rows that pass the plan's filters, in bounded pieces and in the plan's order.

        Without `columns`, all but the partition date. `commit_version` is never null here.
        `at_once` sends the first requests now, so that other reads can share their round trip.
        """
        columns = _names(plan.snapshot.table, columns)
        needed = [*dict.fromkeys([*columns, *columns_of(*plan.filters)])]
        fetching = self._fetch_plan(plan, needed)
        if at_once:
            fetching.start()
        return _decoded(plan, fetching, needed, columns)

    def row_groups(self, plan: ScanPlan, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The plan's row groups in order, unfiltered, with texts as dictionaries where they can be.

        A row group that is too large to decode at once comes as several tables.
        """
        for read, pieces in self._fetch_plan(plan, columns):
            fetched = FetchedGroups(plan.snapshot.table, read, pieces)
            for group in read.groups:
                yield from fetched.group(group, columns, as_dictionaries=columns)

    def fetch(self, reads: Sequence[RangeRead]) -> RangeFetcher:
        """Charges the current budget for all the reads, before any is sent."""
        size = sum(read.size for read in reads)
        if budget := current_budget():
            budget.scan(size)
        # A large scan would push out everything that lookups and dashboards come back for.
        cache = self.range_cache if size < self.range_cache.capacity // 4 else None
        return RangeFetcher(self._store, cache, reads)

    def _fetch_plan(self, plan: ScanPlan, columns: Sequence[str]) -> RangeFetcher:
        with stage("plan"):
            note_scan(plan, columns)
            return self.fetch([read for part in plan.parts for read in range_reads(part, columns)])

    def read(self, plan: ScanPlan, columns: Sequence[str] | None = None) -> pa.Table:
        table = plan.snapshot.table
        return gather(self.batches(plan, columns), scan_schema(table, _names(table, columns)))

    def scan(
        self, snapshot: Snapshot, *filters: Expression, columns: Sequence[str] | None = None
    ) -> pa.Table:
        return self.read(self.plan(snapshot, *filters), columns)


def _decoded(
    plan: ScanPlan, fetching: RangeFetcher, needed: Sequence[str], columns: Sequence[str]
) -> Iterator[pa.Table]:
    sought = _few_keys(plan)
    decoded = (
        rows
        for read, pieces in fetching
        for rows in FetchedGroups(plan.snapshot.table, read, pieces).tables(needed, sought)
    )
    while True:
        with stage("decode"):
            if not (held := _next_piece(decoded)):
                return
            rows = filtered(pa.concat_tables(held), plan.filters, columns)
            held.clear()
        if len(rows):
            yield rows


def _next_piece(decoded: Iterator[pa.Table]) -> list[pa.Table]:
    """Filtering has a fixed cost, which small tables share."""
    budget, held, size = current_budget(), [], 0
    for rows in decoded:
        if budget:
            budget.check_time()
        held.append(rows)
        if (size := size + rows.get_total_buffer_size()) >= PIECE_BYTES:
            break
    return held


def gather(pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    """The pieces as one table, within the current budget's memory."""
    budget, held, tables = current_budget(), 0, []
    for piece in pieces:
        tables.append(piece)
        if budget:
            held += piece.get_total_buffer_size()
            budget.hold(held)
    return concatenated(tables) if tables else schema.empty_table()


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Unlike `pa.concat_tables`, this keeps the length of tables that have no columns."""
    if tables[0].num_columns:
        return pa.concat_tables(tables)
    return without_columns(sum(map(len, tables)))


def without_columns(length: int) -> pa.Table:
    return pa.table({"": pa.nulls(length)}).select([])


def _few_keys(plan: ScanPlan) -> OneOf | None:
    """A filter that picks a few runs of adjacent rows, as a lookup's does."""
    leading = plan.snapshot.table.profile.sort_by[:1]
    fitting = (each for each in plan.filters if isinstance(each, OneOf) and each.column in leading)
    return next((each for each in fitting if len(each.values) <= 2 * len(plan.parts)), None)


def _names(table: Table, columns: Sequence[str] | None) -> list[str]:
    return list(columns or (name for name in table.schema.names if name != table.partition_column))


def note_scan(plan: ScanPlan, columns: Sequence[str]) -> None:
    """Add a scan to what `explain` shows."""
    if profile := current_profile():
        profile.scans.append(
            ScanNote(
                table=plan.snapshot.table.name,
                filters=[describe(each) for each in plan.filters],
                columns=list(columns),
                files_in_table=plan.snapshot.file_count,
                files_considered=plan.files_considered,
                files={part.file.path: list(part.groups) for part in plan.parts},
            )
        )
