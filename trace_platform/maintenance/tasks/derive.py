"""Deriving under a lease."""

from dataclasses import asdict

from trace_platform.derive.engine.update import derive, is_behind
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.tables.declaration import Table


def applies(table: Table) -> bool:
    return table.name in DERIVATIONS


def needed(job: Job) -> bool:
    for upstream in job.table.upstream:
        job.lake.catalog.handle(upstream).refresh("maintenance")
    return is_behind(job.lake.catalog, job.table_name)


def derive_table(job: Job) -> TaskResult:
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
