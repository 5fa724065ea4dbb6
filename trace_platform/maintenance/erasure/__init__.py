"""Erasing traces, attributes, datasets and rows on request.

Each erasure is first written down (`records`), and then carried out in steps that are safe to
repeat. So one that is killed can be finished, and one that a restore has undone can be applied
again. This module itself carries any loss of spans over to the tables that are made from them.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime

from trace_platform import times
from trace_platform.derive.engine.watermarks import invalidation_markers
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.tasks import derive, index
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.scan.expressions import Between
from trace_platform.tables.declaration import Table


def window(start: datetime | None, end: datetime | None) -> Between:
    """The spans that start between two times. An open side reaches past any wrong clock."""
    first = times.micros(start) if start else -(2**62)
    return Between("start_time", first, times.micros(end) if end else 2**62)


def stamp_more(job: Job, days: Collection[int]) -> None:
    """For a span that arrived while its trace was being erased, and lies on yet another date."""
    if days:
        job.handle.commit(
            CommitRequest(operation="ERASE", version_markers=invalidation_markers(days))
        )


def derived_jobs(job: Job) -> list[Job]:
    return _jobs(job, "derive", derive.applies)


def index_jobs(job: Job) -> list[Job]:
    return _jobs(job, "index", index.applies)


def _jobs(job: Job, task: str, applies: Callable[[Table], bool]) -> list[Job]:
    options = replace(job.options, days=())
    return [
        Job(job.lake, task, name, options)
        for name, handle in job.lake.catalog.handles.items()
        if applies(handle.table)
    ]
