"""Carrying the loss of spans over to the tables that are made from them."""

from collections.abc import Collection
from dataclasses import replace

from trace_platform.derive.marks import erasure_stamps
from trace_platform.lake.handle import Change
from trace_platform.maintenance import derive
from trace_platform.maintenance.job import Job


def stamp_more(job: Job, days: Collection[int]) -> None:
    """For a span that arrived while its trace was being erased, and lies on yet another date."""
    if days:
        job.handle.commit(Change(operation="ERASE", stamps=erasure_stamps(days)))


def derived_jobs(job: Job) -> list[Job]:
    options = replace(job.options, days=())
    return [
        Job(job.lake, "derive", name, options)
        for name, handle in job.lake.handles.items()
        if derive.applies(handle.table)
    ]
