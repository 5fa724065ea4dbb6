"""Carrying out recorded erasures: those that were cut short, or that a restore has undone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from trace_platform.errors import PlatformError
from trace_platform.lake import Lake
from trace_platform.maintenance.erasure import datasets, records, scrub, traces
from trace_platform.maintenance.erasure.records import Erasure, Kind
from trace_platform.maintenance.job import Job, TaskOptions, TaskResult
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload


@dataclass(frozen=True)
class Applied:
    """What applying one erasure again took away, or would take away in a dry run."""

    id: str
    kind: Kind
    erased: int
    """Spans and rows, or 1 for a dataset."""


@dataclass(frozen=True)
class _Way:
    lease: Callable[[Lake, TaskOptions], AbstractContextManager[HeldLease]]
    carry_out: Callable[[Lake, Erasure, TaskOptions], int]


_WAYS: dict[Kind, _Way] = {
    "traces": _Way(traces.lease, traces.carry_out),
    "scrub": _Way(traces.lease, scrub.carry_out),
    "dataset": _Way(datasets.lease, datasets.carry_out_drop),
    "rows": _Way(datasets.lease, datasets.carry_out_delete),
}


def applies(table: Table) -> bool:
    """An erasure may change any table. One stands for all, so that the task runs once."""
    return table.name == TRACE_SPANS.name


def needed(job: Job) -> bool:
    return records.has_unfinished(job.lake.store)


def finish_all(job: Job) -> TaskResult:
    """An erasure whose own process is still at work holds its lease, and is left to it."""
    lake, finished, holder = job.lake, list[str](), None
    faults: list[PlatformError] = []
    for record in records.unfinished(lake.store):
        if job.options.dry_run:
            finished.append(record.id)
            continue
        try:
            with _WAYS[record.kind].lease(lake, job.options):
                if lake.store.find(record.unfinished_key) is not None:
                    _WAYS[record.kind].carry_out(lake, record, job.options)
                    finished.append(record.id)
        except LeaseError as error:
            holder = error.holder
        except PlatformError as error:  # The other erasures still get done.
            faults.append(error)
    if faults:
        raise faults[0]
    return TaskResult(bool(finished), {"erasures_finished": finished} if finished else {}, holder)


@workload("maintenance")
def apply(lake: Lake, erasures: Sequence[Erasure], options: TaskOptions) -> list[Applied]:
    """Carry these out again, oldest first, and keep their records in this lake."""
    erasures, applied = records.in_order(erasures), []
    for number, record in enumerate(erasures, 1):
        options.progress(f"applying erasure {number:,} of {len(erasures):,}")
        way = _WAYS[record.kind]
        with nullcontext() if options.dry_run else way.lease(lake, options), lake.catalog.reading():
            erased = way.carry_out(lake, record, options)
        applied.append(Applied(record.id, record.kind, erased))
    return applied
