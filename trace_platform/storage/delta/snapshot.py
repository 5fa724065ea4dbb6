"""One version of a table: its live files, by date. The next version shares what did not change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from trace_platform.errors import ConflictError, IncompatibleError
from trace_platform.storage.delta.files import NO_DAY, Action, DataFile
from trace_platform.storage.delta.paths import resolve
from trace_platform.storage.format import (
    CHECKSUM,
    FORMAT_PROPERTY,
    OLDEST_READER_PROPERTY,
    PROTOCOL,
    SEALED_FORMATS,
)
from trace_platform.tables.declaration import Table
from trace_platform.times import DAY

_CONSTRAINT = "delta.constraints."


@dataclass(frozen=True, eq=False)
class Partition:
    """The files of one date."""

    files: Mapping[str, DataFile]
    checksum: int
    """Differs when the files do, and is the same in every process. It is the sum of the files'
    checksums, so a commit need only add and subtract those of its own files."""

    @cached_property
    def fingerprint(self) -> int:
        """Differs when the files do. It holds within this process only."""
        return hash(frozenset(self.files))

    @cached_property
    def newest_version(self) -> int:
        return max(file.version for file in self.files.values())


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One version of a table. Read its files within `Lake.reading`, which keeps vacuum off them."""

    table: Table
    version: int
    metadata: Action
    partitions: Mapping[int, Partition]
    """By days since 1970."""
    transactions: Mapping[str, int]
    """Delta's application transactions: a number by name, committed together with rows."""
    url: str = ""
    """Of the table's folder."""
    writer_version: int = PROTOCOL["minWriterVersion"]
    checksums: Mapping[int, int] = field(default_factory=dict)
    """Of each date's files, as the log last recorded them. See `outside_changes`."""
    unrecorded: frozenset[str] = frozenset()
    """The transactions that this process has inferred, and that its next commit must record."""

    @classmethod
    def before_creation(cls, table: Table, url: str = "") -> "Snapshot":
        return cls(table, -1, {}, {}, {}, url)

    def require_writable(self, *, removing_rows: bool = False) -> None:
        """Raise if another tool has set rules for the table that such a write would break."""
        name, properties = self.table.name, self.properties
        constraints = [k.removeprefix(_CONSTRAINT) for k in properties if k.startswith(_CONSTRAINT)]
        # Writer version 3 asks for nothing but CHECK constraints.
        if self.writer_version > 3 or (self.writer_version == 3 and constraints):
            remedy = f" Drop the constraints: {', '.join(constraints)}." if constraints else ""
            raise IncompatibleError(
                f"Another tool raised the Delta protocol of {name} to writer "
                f"{self.writer_version}, so trace-platform reads the table but does not write to "
                f"it.{remedy}"
            )
        if removing_rows and str(properties.get("delta.appendOnly")).lower() == "true":
            raise ConflictError(
                f"{name} has the property delta.appendOnly, so no rows can be deleted from it. "
                "Set the property to false first."
            )

    @property
    def table_id(self) -> str:
        return str(self.metadata["id"])

    @property
    def properties(self) -> dict[str, str]:
        return dict(self.metadata.get("configuration") or ())

    def files(self) -> Iterator[DataFile]:
        for partition in self.partitions.values():
            yield from partition.files.values()

    @cached_property
    def file_count(self) -> int:
        return sum(len(partition.files) for partition in self.partitions.values())

    @cached_property
    def row_count(self) -> int:
        return sum(file.rows or 0 for file in self.files())

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files())

    def holds(self, file: DataFile) -> bool:
        return file.day in self.partitions and file.path in self.partitions[file.day].files

    def between(self, start: int, end: int) -> dict[int, Partition]:
        """The partitions that can hold times from `start` up to `end`."""
        first, last = start // DAY, (end - 1) // DAY
        return {d: p for d, p in self.partitions.items() if first <= d <= last or d == NO_DAY}

    def data_version(self, start: int, end: int) -> tuple[int, ...]:
        """Changes when the rows of these dates may have, and not for commits to other dates."""
        return tuple(sorted(part.fingerprint for part in self.between(start, end).values()))

    def after(self, version: int, actions: Iterable[Action]) -> "Snapshot":
        """The snapshot that results from these actions, which lead up to `version`."""
        changed: dict[int, dict[str, DataFile]] = {}
        sums: dict[int, int] = {}
        metadata, writer_version, version_markers, checksums = (
            self.metadata,
            self.writer_version,
            {},
            {},
        )

        def editable(day: int) -> dict[str, DataFile]:
            if day not in changed:
                before = self.partitions.get(day) or Partition({}, 0)
                changed[day], sums[day] = dict(before.files), before.checksum
            return changed[day]

        for action in actions:
            if add := action.get("add"):
                file = DataFile.from_action(self.table, add, self.url)
                files = editable(file.day)
                if replaced := files.get(file.path):
                    sums[file.day] -= replaced.checksum
                files[file.path] = file
                sums[file.day] += file.checksum
            elif remove := action.get("remove"):
                path = resolve(self.url, remove["path"])
                for day in {*changed, *self.partitions}:
                    if path in (changed[day] if day in changed else self.partitions[day].files):
                        removed = editable(day).pop(path)
                        sums[day] -= removed.checksum
                        break
            elif transaction := action.get("txn"):
                name, number = transaction["appId"], transaction["version"]
                if name.startswith(CHECKSUM):
                    checksums[int(name.removeprefix(CHECKSUM))] = number
                else:
                    version_markers[name] = number
            elif action.get("metaData"):
                metadata = action["metaData"]
                _require_format(self.table, dict(metadata.get("configuration") or ()))
            elif protocol := action.get("protocol"):
                _require_readable(self.table, protocol)
                writer_version = protocol["minWriterVersion"]

        partitions = {day: part for day, part in self.partitions.items() if day not in changed}
        partitions |= {
            day: Partition(files, sums[day] % 2**63) for day, files in changed.items() if files
        }
        transactions = (
            {**self.transactions, **version_markers} if version_markers else self.transactions
        )
        return replace(
            self,
            version=version,
            metadata=metadata,
            partitions=partitions,
            transactions=transactions,
            writer_version=writer_version,
            checksums={**self.checksums, **checksums} if checksums else self.checksums,
            unrecorded=self.unrecorded.difference(version_markers),
        )

    def added_since(self, earlier: "Snapshot") -> Sequence[DataFile]:
        return [
            file
            for day, partition in self.partitions.items()
            if partition is not earlier.partitions.get(day)
            for file in partition.files.values()
            if not earlier.holds(file)
        ]


def _require_format(table: Table, properties: Mapping[str, str]) -> None:
    known = max(table.format_version, SEALED_FORMATS.get(table.name, 1))
    if int(properties.get(OLDEST_READER_PROPERTY, 1)) > known:
        raise IncompatibleError(
            f"The table {table.name} has format version {properties.get(FORMAT_PROPERTY)}, and "
            f"this release knows only version {known}. Upgrade trace-platform."
        )


def _require_readable(table: Table, protocol: Action) -> None:
    if protocol["minReaderVersion"] > PROTOCOL["minReaderVersion"]:
        raise IncompatibleError(
            f"Another tool raised the Delta protocol of {table.name} to reader "
            f"{protocol['minReaderVersion']} and writer {protocol['minWriterVersion']}. "
            "trace-platform works with reader 1 and writer 2."
        )
