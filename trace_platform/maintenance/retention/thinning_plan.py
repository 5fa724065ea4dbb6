"""Which expired span files thinning removes or rewrites, and how much stays and goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.maintenance.job import Details, Job
from trace_platform.maintenance.retention.wanted import distinct_ids, union
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot


@dataclass
class Tally:
    """Counts some of the spans of the expired files. A file's bytes are shared out by rows."""

    traces: int = 0
    rows: int = 0
    size: int = 0
    _counted: pa.Array = field(default_factory=lambda: union([]))

    def add_rows(self, file: DataFile, rows: int, rows_in_file: int) -> None:
        self.rows += rows
        self.size += file.size * rows // max(rows_in_file, 1)

    def add_date(self, ids: pa.Array) -> None:
        """A trace across midnight was counted with the date before."""
        self.traces += len(ids) - _count(pc.is_in(ids, self._counted))
        self._counted = ids


@dataclass
class ThinningPlan:
    """What thinning would do to each expired file."""

    wanted: pa.Array = field(default_factory=lambda: union([]))
    kept: dict[str, Tally] = field(default_factory=dict)
    """By the reason for keeping them. A trace counts for each reason that it has."""
    dropped: Tally = field(default_factory=Tally)
    removed: list[DataFile] = field(default_factory=list)
    """Files with no wanted trace."""
    rewritten: list[DataFile] = field(default_factory=list)
    """Files with some."""
    dates_dropped: int = 0

    @property
    def days(self) -> set[int]:
        return {file.day for file in (*self.removed, *self.rewritten)}

    def details(self) -> Details:
        kept = [
            f"{reason}: {tally.traces:,} traces, {tally.size:,} bytes"
            for reason, tally in self.kept.items()
            if tally.traces or reason.startswith("rule")
        ]
        return {
            "dates_dropped": self.dates_dropped,
            "dates_thinned": len(self.days) - self.dates_dropped,
            "traces_dropped": self.dropped.traces,
            "rows_dropped": self.dropped.rows,
            "bytes_dropped": self.dropped.size,
            "kept": kept,
        }


def plan_thinning(
    job: Job, spans: Snapshot, files: Sequence[DataFile], wanted: Mapping[str, pa.Array]
) -> ThinningPlan:
    """The files must be in order of date. `wanted` has the ids of the traces to keep, by reason."""
    scanner = job.lake.scanner
    plan = ThinningPlan(union(wanted.values()), {reason: Tally() for reason in wanted})
    for _, of_date in groupby(files, lambda file: file.day):
        traces: list[pa.Table] = []
        for file in of_date:
            ids = scanner.read(scanner.plan(spans, among=[file]), ["trace_id"])["trace_id"]
            kept = _count(pc.is_in(ids, plan.wanted))
            if kept < len(ids):
                (plan.rewritten if kept else plan.removed).append(file)
            plan.dropped.add_rows(file, len(ids) - kept, len(ids))
            for reason, some in wanted.items() if kept else ():
                plan.kept[reason].add_rows(file, _count(pc.is_in(ids, some)), len(ids))
            traces.append(pa.table({"trace_id": ids.unique()}))
        ids = distinct_ids(traces)
        is_wanted = pc.is_in(ids, plan.wanted)
        plan.dropped.add_date(ids.filter(pc.invert(is_wanted)))
        plan.dates_dropped += 0 if _count(is_wanted) else 1
        for reason, some in wanted.items():
            plan.kept[reason].add_date(ids.filter(pc.is_in(ids, some)))
    return plan


def _count(flags: pa.Array | pa.ChunkedArray) -> int:
    return int(pc.sum(flags).as_py() or 0)
