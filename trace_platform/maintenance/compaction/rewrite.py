"""Replacing some files with others, in one commit that keeps concurrent appends."""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.errors import IncompatibleError
from trace_platform.lake import Lake
from trace_platform.maintenance.compaction.key_ranges import KeyRanges, RangeLimits
from trace_platform.maintenance.compaction.merging import merged
from trace_platform.maintenance.compaction.planner import is_irregular, run_name
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import RUN_SEPARATOR
from trace_platform.storage.parquet import writer
from trace_platform.storage.parquet.writer import EncodedFile, StagedFile, renewed


class Rewrite:
    """Writes the files that replace some others. They are orphans until `change` commits."""

    def __init__(self, lake: Lake, snapshot: Snapshot, check: Callable[[], None]) -> None:
        self._hooks = hooks_of(Job(lake, "compact", snapshot.table.name))
        self._lake, self._snapshot, self._table, self._check = lake, snapshot, snapshot.table, check
        self._limits = RangeLimits(
            self._table.profile.target_file_rows, lake.settings.rewrite_memory
        )
        self._staged: list[StagedFile] = []
        self._sources: list[DataFile] = []
        self._moved_keys: set[str] = set()
        self._moved_days: set[int] = set()
        self._require_known_columns(snapshot)

    def merge(self, files: Sequence[DataFile]) -> None:
        """Write the rows of files of one date as one run, merged as the table's policy says."""
        run = uuid.uuid4().hex[:12]
        self._write(files, run)

    def filter(self, file: DataFile, keep: Callable[[pa.Table], pa.Table]) -> None:
        """Write some rows of one file, to take its place in its run."""
        regular = file.rewrites and not is_irregular(self._table, file)
        self._write(
            [file],
            run_name(file) if regular else uuid.uuid4().hex[:12],
            keep,
        )

    def change(
        self, operation: str, *, erased_days: Collection[int] | None = None
    ) -> CommitRequest:
        """With `erased_days`, rows were taken away, from traces that touch those dates."""
        days = {*(erased_days or ()), *self._moved_days} - {NO_DAY}
        markers = self._hooks.invalidation_markers(self._snapshot, days, self._moved_keys)
        self._renew_uploads()
        return CommitRequest(
            operation=operation,
            add=self._staged,
            remove=self._sources,
            data_change=erased_days is not None or bool(self._moved_days),
            version_markers=markers,
            require=self._require_known_columns,
        )

    def _write(
        self, files: Sequence[DataFile], run: str, *filters: Callable[[pa.Table], pa.Table]
    ) -> None:
        store, table, pool = self._lake.store, self._table, pa.default_memory_pool()
        level = 1 + max(file.rewrites for file in files)
        for pieces in KeyRanges(store, self._snapshot, files, self._check).read(self._limits):
            rows = pa.concat_tables(pieces)
            pieces.clear()
            # Each step copies the rows. Giving back the copy before it keeps the peak at two.
            for step in (pa.Table.combine_chunks, *filters, partial(merged, table)):
                pool.release_unused()
                rows = step(rows)
            pool.release_unused()
            self._note_moves(rows, files[0].day)
            encoded = [_in_run(file, run) for file in writer.encode(table, rows, rewrites=level)]
            self._check()
            self._staged += writer.upload(store, table, encoded)
            if encoded:
                self._hooks.rewrote(files, [file.staged.path for file in encoded], rows)
            del rows, encoded  # Before the next range is read.
            pool.release_unused()
            self._renew_uploads()
        self._sources += files

    def _note_moves(self, rows: pa.Table, day: int) -> None:
        days = rows[self._table.time_column].cast(pa.int64()).to_numpy() // times.DAY
        if (moved := days != day).any():
            self._moved_days |= {day, *days[moved].tolist()}
            for name in self._table.profile.sort_by[:1]:
                self._moved_keys.update(pc.unique(rows[name].filter(moved)).to_pylist())

    def _renew_uploads(self) -> None:
        self._staged = renewed(self._lake.store, self._table, self._staged)

    def _require_known_columns(self, snapshot: Snapshot) -> None:
        stored = {f["name"] for f in orjson.loads(snapshot.metadata["schemaString"])["fields"]}
        if unknown := sorted(stored - set(self._table.schema.names)):
            raise IncompatibleError(
                f"{self._table.name} has columns that this process does not know, and that a "
                f"rewrite would lose: {', '.join(unknown)}."
            )


def _in_run(file: EncodedFile, run: str) -> EncodedFile:
    name = file.staged.path.rpartition("/")[2]
    path, logged = (
        f"{old.removesuffix(name)}{run}{RUN_SEPARATOR}{name}"
        for old in (file.staged.path, file.staged.action["path"])
    )
    staged = replace(file.staged, path=path, action=file.staged.action | {"path": logged})
    return replace(file, staged=staged)
