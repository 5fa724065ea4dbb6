"""What every run has in common: retries, limits, dates, and not being started twice."""

from datetime import date, timedelta

import dagster as dg

from trace_platform import times
from trace_platform.settings import Settings

RETRIES = dg.RetryPolicy(max_retries=2, delay=10, backoff=dg.Backoff.EXPONENTIAL)
_PAUSE_AFTER_FAILURE = timedelta(minutes=5)
_MOST_DAYS = 3660
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def run_tags(settings: Settings, *, long: bool = False, urgent: bool = False) -> dict[str, str]:
    """A job's time limit and its place in the queue. Urgent runs overtake a backfill's."""
    seconds = settings.dagster_run_time_limit.total_seconds() * (6 if long else 1)
    return {
        dg.MAX_RUNTIME_SECONDS_TAG: str(max(1, round(seconds))),
        "dagster/priority": "1" if urgent else "0",
        # Steps that are made while a run goes on cannot be resumed. Those done find no work left.
        "dagster/retry_strategy": "ALL_STEPS",
    }


def date_range(first_date: str, last_date: str) -> range:
    """The days since 1970 from one date to another, both included. None if neither is given."""
    if not first_date and not last_date:
        return range(0)
    first, last = _day(first_date), _day(last_date or first_date)
    if not 0 <= last - first < _MOST_DAYS:
        cause = f"last_date must be from first_date to {_MOST_DAYS:,} days after it."
        raise dg.Failure(cause, allow_retries=False)
    return range(first, last + 1)


def skip_reason(instance: dg.DagsterInstance, job: str, tags: dict[str, str] | None = None) -> str:
    """Why the job should not start now, among its runs with these tags; or nothing."""
    unfinished = dg.RunsFilter(job_name=job, tags=tags, statuses=_UNFINISHED)
    if runs := instance.get_run_records(unfinished, limit=1):
        return f"Run {runs[0].dagster_run.run_id[:8]} of {job} has not finished."
    for last in instance.get_run_records(dg.RunsFilter(job_name=job, tags=tags), limit=1):
        # A lasting fault would otherwise fail a run, and call the webhook, at every tick.
        resume = last.update_timestamp + _PAUSE_AFTER_FAILURE
        if last.dagster_run.status == dg.DagsterRunStatus.FAILURE and times.now() < resume:
            return f"The last run of {job} failed; the next is due at {resume:%H:%M} UTC."
    return ""


def _day(text: str) -> int:
    try:
        return times.day_number(date.fromisoformat(text))
    except ValueError:
        cause = f"{text!r} is not a date; write it like 2025-01-31."
        raise dg.Failure(cause, allow_retries=False) from None
