"""Choosing what a scan reads: files by partition and statistics, row groups by their footers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.footer import Footer
from trace_platform.storage.scan.expressions import Between, Expression
from trace_platform.storage.scan.pruning import file_may_match, groups_that_may_match


@dataclass(frozen=True)
class Part:
    """Some row groups of one file."""

    file: DataFile
    footer: Footer
    groups: Sequence[int]

    @property
    def rows(self) -> int:
        return sum(self.footer.rows[group] for group in self.groups)

    def decoded_size(self, columns: Sequence[str] | None = None) -> int:
        """The bytes that these columns, or all, take in memory before rows are filtered."""
        return int(self.footer.decoded.of(self.groups, columns).sum())

    def narrowed(self, by: Expression) -> "Part":
        return Part(
            self.file,
            self.footer,
            groups_that_may_match(by, self.file, self.footer, [*self.groups]),
        )


@dataclass(frozen=True)
class ScanPlan:
    """Says which row groups a scan will read, and which filters their rows must pass."""

    snapshot: Snapshot
    filters: Sequence[Expression]
    files_considered: int
    parts: Sequence[Part]

    @property
    def rows(self) -> int:
        """Before rows are filtered."""
        return sum(part.rows for part in self.parts)

    @property
    def size(self) -> int:
        """About how many bytes all the columns take as stored."""
        return sum(p.file.size * p.rows // sum(p.footer.rows) for p in self.parts)

    def decoded_size(self, columns: Sequence[str] | None = None) -> int:
        """The bytes that these columns, or all, take in memory before rows are filtered."""
        return sum(part.decoded_size(columns) for part in self.parts)

    def narrowed(self, *by: Expression) -> "ScanPlan":
        parts = [part for part in self.parts if all(file_may_match(each, part.file) for each in by)]
        for each in by:
            parts = [part.narrowed(each) for part in parts]
        kept = [part for part in parts if part.groups]
        return ScanPlan(self.snapshot, (*self.filters, *by), self.files_considered, kept)


def prune_files(
    snapshot: Snapshot, filters: Sequence[Expression], among: Iterable[DataFile] | None = None
) -> list[DataFile]:
    """Newest first."""
    if among is None:
        partitions = snapshot.partitions
        for each in filters:
            if isinstance(each, Between) and each.column == snapshot.table.time_column:
                partitions = snapshot.between(each.low, each.high)
        among = (file for partition in partitions.values() for file in partition.files.values())
    kept = [file for file in among if all(file_may_match(each, file) for each in filters)]
    return sorted(kept, key=lambda file: (file.day, file.version), reverse=True)


def prune_groups(file: DataFile, footer: Footer, filters: Sequence[Expression]) -> Part:
    groups = [group for group, rows in enumerate(footer.rows) if rows]
    for each in filters:
        groups = groups_that_may_match(each, file, footer, groups)
    return Part(file, footer, groups)
