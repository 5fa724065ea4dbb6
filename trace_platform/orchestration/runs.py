"""What every run has in common: retries, a time limit, and not being started twice."""

from datetime import timedelta

import dagster as dg

from trace_platform import times
from trace_platform.settings import Settings

RETRIES = dg.RetryPolicy(max_retries=2, delay=10, backoff=dg.Backoff.EXPONENTIAL)
_PAUSE_AFTER_FAILURE = timedelta(minutes=5)
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def time_limit(settings: Settings, *, long: bool = False) -> dict[str, str]:
    """As a job's run tags."""
    seconds = settings.dagster_run_time_limit.total_seconds() * (6 if long else 1)
    return {dg.MAX_RUNTIME_SECONDS_TAG: str(max(1, round(seconds)))}


def skip_reason(instance: dg.DagsterInstance, job: str, tags: dict[str, str] | None = None) -> str:
    """Why the job should not start now, among its runs with these tags; or nothing."""
    unfinished = dg.RunsFilter(job_name=job, tags=tags, statuses=_UNFINISHED)
    if runs := instance.get_run_ids(unfinished, limit=1):
        return f"Run {runs[0][:8]} of {job} has not finished."
    for last in instance.get_run_records(dg.RunsFilter(job_name=job, tags=tags), limit=1):
        # A lasting fault would otherwise fail a run, and call the webhook, at every tick.
        resume = last.update_timestamp + _PAUSE_AFTER_FAILURE
        if last.dagster_run.status == dg.DagsterRunStatus.FAILURE and times.now() < resume:
            return f"The last run of {job} failed; the next is due at {resume:%H:%M} UTC."
    return ""
