"""Deriving under a lease."""

from dataclasses import asdict

from trace_platform.derive.engine.update import days_behind, derive, is_behind
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS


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
