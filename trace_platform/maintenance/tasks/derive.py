"""Deriving under a lease."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace

from trace_platform.derive.engine.update import (
    DeriveReport,
    days_behind,
    derive,
    derive_together,
    is_behind,
)
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.errors import IncompatibleError, PlatformError
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS

_log = logging.getLogger(__name__)


def applies(table: Table) -> bool:
    return table.name in DERIVATIONS


def needed(job: Job) -> bool:
    for upstream in job.table.upstream:
        job.lake.catalog.handle(upstream).refresh("maintenance")
    return is_behind(job.lake.catalog, job.table_name)


def derive_table(job: Job) -> TaskResult:
    if job.options.only_days and not job.options.dry_run:
        job.lake.catalog.handle(TRACE_SPANS).refresh("maintenance")
        if days_behind(job.lake.catalog, job.table_name).isdisjoint(job.options.days):
            return _rebuild_date_by_date(job)
    if job.options.dry_run:
        report = derive(
            job.lake.catalog, job.lake.spans, job.table_name, days=job.options.days, dry_run=True
        )
    else:
        with job.lease() as lease:
            job.tell("deriving")
            report = derive(
                job.lake.catalog,
                job.lake.spans,
                job.table_name,
                days=job.options.days,
                check=lease.check,
            )
    return _result(report)


def derive_tables(jobs: Sequence[Job]) -> dict[str, TaskResult]:
    """Derive the tables of jobs that have the same options, from one reading of the spans.

    A table that another has leased gets no result, nor do those that a fault leaves unfinished.
    Derive each of those alone: that tells what is wrong with it, and spares the others.
    """
    results: dict[str, TaskResult] = {}
    if not jobs or jobs[0].options.dry_run or jobs[0].options.only_days:
        return results
    lake, days = jobs[0].lake, jobs[0].options.days
    with lake.catalog.reading(), ExitStack() as stack:
        leases = dict(_free_leases(jobs, stack))

        def check() -> None:
            for lease in leases.values():
                lease.check()

        try:
            for report in derive_together(
                lake.catalog, lake.spans, [*leases], days=days, check=check
            ):
                results[report.table] = _result(report)
        except Exception as error:
            _log.warning(
                "The tables will be derived one by one",
                extra={"cause": str(error)},
                exc_info=not isinstance(error, PlatformError),
            )
    return results


def _free_leases(jobs: Sequence[Job], stack: ExitStack) -> Iterator[tuple[str, HeldLease]]:
    """It waits for none, since other tables would be held up meanwhile."""
    for job in jobs:
        with suppress(LeaseError, IncompatibleError):
            job.handle.snapshot.require_writable()
            impatient = replace(job, options=replace(job.options, patience=0))
            lease = stack.enter_context(impatient.lease())
            job.tell("deriving")
            yield job.table_name, lease


def _result(report: DeriveReport) -> TaskResult:
    return TaskResult(report.changed, {k: v for k, v in asdict(report).items() if k != "table"})


def _rebuild_date_by_date(job: Job) -> TaskResult:
    """Each date has its own lease and commit, so that other runs can take other dates."""
    catalog, rebuilt, rows = job.lake.catalog, list[str](), 0
    stored = {*catalog.snapshot(TRACE_SPANS).partitions, *job.handle.snapshot.partitions}
    for day in sorted(stored.intersection(job.options.days)):
        with job.lease(day) as lease:
            job.tell("deriving")
            report = derive(
                catalog,
                job.lake.spans,
                job.table_name,
                days=[day],
                catch_up=False,
                check=lease.check,
            )
        rebuilt += report.rebuilt_days
        rows += report.rows_written
    return TaskResult(bool(rebuilt), {"rebuilt_days": rebuilt, "rows_written": rows})
