"""One commit to a derived table, which has its rows and what they cover."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.revisions import Revision
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.watermarks import covered_version, outdated_days, progress
from trace_platform.derive.rollups import add_up, negated
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.metadata import upgraded_metadata
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.times import DAY

_BUFFERED_BYTES = 64 * 2**20


@dataclass(eq=False)
class TableUpdate:
    """Takes the rows of one derive step for one table, writes them as files, and commits them."""

    catalog: Catalog
    source: SpanSource
    derivation: Derivation
    derived: Snapshot
    spans: Snapshot
    until: int
    """The version of the spans that the table will cover."""
    rebuilt: set[int]
    """The days whose rows are all replaced."""
    check: Callable[[], None]
    _held: list[pa.Table] = field(default_factory=list)
    _staged: list[writer.StagedFile] = field(default_factory=list)
    _removed: list[DataFile] = field(default_factory=list)
    _outdated: dict[int, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))
    """By day, the trace ids and times of the rows that are being replaced."""

    def add(self, pieces: Iterable[pa.Table]) -> None:
        for piece in pieces:
            self.carry_on()
            self._held.append(piece.cast(self.derivation.table.file_schema))
            if sum(rows.get_total_buffer_size() for rows in self._held) > _BUFFERED_BYTES:
                self._write()

    def revise(self, revision: Revision) -> None:
        """Take what new spans do to the days that are not rebuilt."""
        self.add(map(self._elsewhere, revision.rows))
        if len(old := self._elsewhere(revision.outdated())):
            if self.derivation.additive:
                self.add([negated(old)])
            else:
                self._note_outdated(old)

    def carry_on(self) -> None:
        """Raises if the run must stop, and keeps its uploads from being vacuumed."""
        self.check()
        self._staged = writer.renewed(self.catalog.store, self.derivation.table, self._staged)

    def commit(self) -> int:
        """Returns the number of rows written."""
        table, covered = self.derivation.table, covered_version(self.derived)
        for day in self.rebuilt & self.derived.partitions.keys():
            self._removed += self.derived.partitions[day].files.values()
        self.add(self._survivors())
        self._write()

        def require(base: Snapshot) -> None:
            rebuilt_now = (base.partitions.get(day) for day in self.rebuilt)
            unplanned = any(
                not self.derived.holds(f) for p in rebuilt_now if p for f in p.files.values()
            )
            resealed = sealed_days(base) != sealed_days(self.derived)
            if covered_version(base) != covered or unplanned or resealed:
                raise CommitConflictError(f"Another run has derived {table.name} meanwhile.")

        self.carry_on()
        still_outdated = outdated_days(self.spans, self.derived) - self.rebuilt
        change = CommitRequest(
            operation="DERIVE",
            add=self._staged,
            remove=self._removed,
            transactions=progress(self.derived, self.until, still_outdated),
            metadata=upgraded_metadata(self.derived),
            require=require,
        )
        self.catalog.handle(table).commit(change)
        return sum(file.rows for file in self._staged)

    def _write(self) -> None:
        if self._held:
            table, rows = self.derivation.table, pa.concat_tables(self._held)
            self._held.clear()
            rows = add_up(table, rows) if self.derivation.additive else rows
            self._staged += writer.write(self.catalog.store, table, rows)

    def _days(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.divide(rows[self.derivation.table.time_column].cast(pa.int64()), DAY)

    def _elsewhere(self, rows: pa.Table) -> pa.Table:
        """Leaves out the days that are rebuilt, which have their rows already, and sealed ones."""
        if not (settled := self.rebuilt | sealed_days(self.derived)):
            return rows
        return rows.filter(pc.invert(pc.is_in(self._days(rows), pa.array(settled))))

    def _note_outdated(self, old: pa.Table) -> None:
        old = old.select(["trace_id", self.derivation.table.time_column])
        for day in (days := self._days(old)).unique().to_pylist():
            self._outdated[day].append(old.filter(pc.equal(days, day)))

    def _survivors(self) -> Iterator[pa.Table]:
        """Takes out the files that hold outdated rows, and gives their other rows."""
        reader, table = self.source.scanner, self.derivation.table
        for pieces in self._outdated.values():
            old = pa.concat_tables(pieces)
            first, last = (t.as_py() for t in pc.min_max(old[1].cast(pa.int64())).values())
            ids = OneOf("trace_id", old["trace_id"].to_pylist())
            plan = reader.plan(self.derived, Between(table.time_column, first, last + 1), ids)
            for part in plan.parts:
                if len(reader.read(replace(plan, parts=[part]), ["trace_id"])):
                    self._removed.append(part.file)
                    yield from self._others(part.file, ids)

    def _others(self, file: DataFile, ids: OneOf) -> Iterator[pa.Table]:
        """A file's rows of other traces. Row groups that have none are not decoded."""
        reader = self.source.scanner
        plan = reader.plan(self.derived, among=[file])
        [part] = plan.parts
        traces = reader.read(plan, ["trace_id"])
        groups = np.repeat(part.groups, [part.footer.rows[group] for group in part.groups])
        if needed := np.unique(groups[~matches(traces, ids).to_numpy()]).tolist():
            for rows in reader.batches(replace(plan, parts=[replace(part, groups=needed)])):
                yield rows.filter(pc.invert(matches(rows, ids)))
