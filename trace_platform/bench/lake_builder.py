"""Fills and maintains a scratch lake with the product's own code. It runs in a worker."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial

import pyarrow as pa

from trace_platform import times
from trace_platform.bench.results import TableFacts
from trace_platform.bench.sampling import Timing, timed
from trace_platform.errors import ConflictError
from trace_platform.maintenance.runner import Status, TaskOptions, run_tasks
from trace_platform.postgres import state
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.storage.delta.files import Action, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.oracle import Oracle
from trace_platform.workloads.recording import spans_of
from trace_platform.workloads.truth import Truth
from trace_platform.workloads.workload import Workload

_COMMITS_A_COMPACTION = 120


class LakeBuilder:
    """Fills and maintains scratch lakes, and times that work.

    It serves one lake after another, since a new process costs a second or more.
    """

    def open(self, environment: Mapping[str, str]) -> None:
        os.environ.update(environment)
        self._now: datetime | None = None
        self._stack = ExitStack()
        platform = open_platform(load_settings(), clock=lambda: self._now or times.now())
        self._lake = self._stack.enter_context(platform).lake

    def close(self) -> None:
        self._stack.close()

    def set_clock(self, now: int) -> None:
        """Maintenance treats recent data differently, so it must see the data's own time."""
        self._now = times.from_micros(now)

    def begin(self, workload: Workload) -> None:
        self._workload, self._oracle = workload, Oracle(workload)
        self._arrivals = workload.arrivals(self._oracle.see)

    def write(self, pieces: int) -> None:
        for spans in itertools.islice(self._arrivals, pieces):
            if self._workload.shape.streamed:
                for some in _split(spans, self._workload.period // times.SECOND):
                    self._lake.appender.append(some)
            elif len(spans):
                files = writer.write(self._lake.store, TRACE_SPANS, spans, rewrites=1)
                self._lake.time_index.record(spans, [file.path for file in files])
                self._lake.catalog.handle(TRACE_SPANS).commit(
                    CommitRequest(operation="WRITE", add=files)
                )

    def truth(self) -> Truth:
        return self._oracle.truth()

    def append(self, requests: Sequence[bytes]) -> list[Timing]:
        """Commit each by itself. Decoding is not timed."""
        return [
            timed(partial(self._lake.appender.append, spans_of([each])))[0] for each in requests
        ]

    def age(self, version: int) -> None:
        """Lengthen the log of spans, as ingest and compaction would, without writing the files."""
        handle = self._lake.catalog.handle(TRACE_SPANS)
        snapshot = handle.refresh("maintenance")
        added = next(a["add"] for a in handle.log.read(snapshot.version) or () if "add" in a)
        versions = range(snapshot.version + 1, version + 1)

        def file(number: int) -> Action:
            return {**added, "path": f"{added['path'].rpartition('/')[0]}/{number:032x}.parquet"}

        def write(place: tuple[range, int]) -> None:
            appends, number = place
            merged = (DataFile.from_action(TRACE_SPANS, file(each)) for each in appends)
            removals = (
                each.removal(added["modificationTime"], data_change=False) for each in merged
            )
            actions = (
                [{"add": file(number)}] if number in appends else [{"remove": r} for r in removals]
            )
            handle.log.write(number, [{"commitInfo": {"operation": "WRITE"}}, *actions])

        for first in range(0, len(versions), _COMMITS_A_COMPACTION):
            some = versions[first : first + _COMMITS_A_COMPACTION]
            self._lake.store.map(write, [(some[:-1], number) for number in some])
        self._lake.catalog.announce(handle.refresh("maintenance"))

    def maintain(self, *tasks: str, thorough: bool = False, table: str | None = None) -> Timing:
        options = TaskOptions(thorough=thorough)
        timing, reports = timed(
            lambda: [each for task in tasks for each in run_tasks(self._lake, task, table, options)]
        )
        if held := [report for report in reports if report.status is Status.SKIPPED]:
            raise ConflictError(f"{held[0].task} was skipped: {held[0].holder} holds its lease.")
        return timing

    def time_opening(self) -> Timing:
        """As a new process does, once it has imported its modules."""
        with ExitStack() as stack:
            return timed(lambda: stack.enter_context(open_platform(load_settings())))[0]

    def facts(self) -> dict[str, TableFacts]:
        epochs = {
            id_: s.refresh_epoch for id_, s in state.table_states(self._lake.database).items()
        }
        return {
            name: TableFacts(each.file_count, each.size, each.version, epochs[each.table_id])
            for name, each in self._snapshots().items()
        }

    def bounds_bytes(self) -> int:
        return self._lake.time_index.bounds.size()

    def paths(self) -> dict[str, list[str]]:
        return {name: [f.path for f in each.files()] for name, each in self._snapshots().items()}

    def restore(self, paths: Mapping[str, Collection[str]]) -> None:
        """Take out every file that was added since `paths` were noted."""
        for name, snapshot in self._snapshots().items():
            kept = set(paths.get(name, ()))
            added = [file for file in snapshot.files() if file.path not in kept]
            if snapshot.file_count - len(added) != len(kept):
                raise ConflictError(f"Files of the prepared {name} are gone. Prepare a new lake.")
            if added:
                self._lake.catalog.handle(name).commit(
                    CommitRequest(operation="RESTORE", remove=added)
                )
                self.maintain("checkpoint", thorough=True, table=name)

    def discard(self) -> None:
        store, database = self._lake.store, self._lake.database
        store.delete(
            [stored.key for name in self._lake.catalog.handles for stored in store.list(name)]
        )
        self.close()
        database.drop_schema()

    def _snapshots(self) -> dict[str, Snapshot]:
        return {
            name: each.refresh("maintenance") for name, each in self._lake.catalog.handles.items()
        }


def _split(spans: pa.Table, parts: int) -> Iterator[pa.Table]:
    for start, end in itertools.pairwise(len(spans) * n // parts for n in range(parts + 1)):
        yield spans.slice(start, end - start)
