"""Thinning the expired dates of `trace_spans` to the whole traces that are still wanted.

The steps are: derive everything, find the wanted traces, rewrite the files, seal the dates in the
tables that outlive their spans, and commit. Each is safe to repeat, so a run that is killed is
finished by the next.
"""

from contextlib import suppress
from dataclasses import replace

import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.seals import numbers_by_day, transaction_for
from trace_platform.errors import ConflictError
from trace_platform.maintenance import bounds, erasure
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease
from trace_platform.maintenance.retention import sealed_rows
from trace_platform.maintenance.retention.policy import checksum, policy_checksum
from trace_platform.maintenance.retention.thinning_plan import ThinningPlan, plan_thinning
from trace_platform.maintenance.retention.wanted import WantedMeanwhileError, WantedTraces
from trace_platform.maintenance.retention_periods import (
    bounds_horizon,
    first_day_within,
    first_kept_day,
)
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.maintenance.tasks import derive
from trace_platform.postgres import pins
from trace_platform.spans.canaries import is_users_day
from trace_platform.storage.delta.files import NO_DAY, UNVERSIONED, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import (
    LAST_ARRIVAL,
    RETENTION_POLICY,
    THINNED,
    THINNED_AS_OF,
    THINNED_FOR,
)
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.times import DAY

_ATTEMPTS = 3


def needed(job: Job) -> bool:
    """Whether anything has changed, since the last thinning, that could make a trace unwanted."""
    spans = job.handle.snapshot
    if not (files := _expired(job, spans)):
        return False
    judged = spans.transactions.get(THINNED_AS_OF, -1)
    same = spans.transactions.get(THINNED_FOR) == _circumstances(job)
    return not same or any(file.version > judged for file in files)


def thin(job: Job) -> TaskResult:
    spans = job.handle.snapshot
    if not (files := _expired(job, spans)):
        return TaskResult(False)
    if job.options.dry_run:
        plan = plan_thinning(job, spans, files, WantedTraces(job, spans, files).by_reason())
        return TaskResult(bool(plan.days), plan.details())
    if not (job.options.thorough or needed(job)):
        return TaskResult(False)
    hooks_of(job).before_expiry()  # Most deriving is then done before compaction has to wait.
    with job.lease() as lease:
        plan = _thin_until_undisturbed(job, lease)
    if plan.days:
        hooks_of(job).after_expiry()
    return TaskResult(bool(plan.days), plan.details())


def _thin_until_undisturbed(job: Job, lease: HeldLease) -> ThinningPlan:
    for _ in range(_ATTEMPTS - 1):
        with suppress(WantedMeanwhileError):
            return _thin_once(job, lease)
    return _thin_once(job, lease)


def _thin_once(job: Job, lease: HeldLease) -> ThinningPlan:
    circumstances, spans = _circumstances(job), job.handle.refresh("maintenance")
    if not (files := _expired(job, spans)):
        return ThinningPlan()
    # Sealing needs every table derived, so a derive run that is under way is waited for.
    patience = max(job.options.patience, 2 * job.lake.settings.lease_lifetime.total_seconds())
    for each in erasure.derived_jobs(replace(job, options=replace(job.options, patience=patience))):
        derive.derive_table(each)
    finder = WantedTraces(job, spans, files)
    plan = plan_thinning(job, spans, files, finder.by_reason())
    if plan.days:
        _drop_unwanted(job, lease, spans, plan, finder)
    # Also when nothing was dropped, since the last run may have been killed before this step.
    _keep_only_needed_bounds(job, (max(file.day for file in files) + 1) * DAY)
    done = {
        THINNED_AS_OF: spans.version,
        THINNED_FOR: circumstances,
        RETENTION_POLICY: policy_checksum(job.lake.settings),
    }
    if plan.days or needed(job):
        job.handle.commit(lease.fenced(CommitRequest(operation="THIN", transactions=done)))
    return plan


def _drop_unwanted(
    job: Job, lease: HeldLease, spans: Snapshot, plan: ThinningPlan, finder: WantedTraces
) -> None:
    _require_no_older_release(job)
    rewrite = Rewrite(job.lake, spans, lease.check)
    for number, file in enumerate(plan.rewritten, 1):
        job.tell(f"rewriting file {number:,} of {len(plan.rewritten):,}")
        rewrite.filter(file, lambda rows: rows.filter(pc.is_in(rows["trace_id"], plan.wanted)))
    lease.check()
    sealed_rows.seal(job, spans, plan.days)
    change = rewrite.change("DELETE", erased_days=plan.days)

    def require(base: Snapshot) -> None:
        if change.require:
            change.require(base)
        finder.require_none_newly_wanted(plan.wanted)

    # The first date of 1970 has the spans that were sent without a time.
    thinned = [transaction_for(THINNED, day) for day in plan.days if day and is_users_day(day)]
    whole_change = replace(
        change,
        remove=[*change.remove, *plan.removed],
        transactions=_last_arrivals(spans, plan.days),
        version_markers=[*change.version_markers, *thinned],
        require=require,
    )
    finder.require_none_newly_wanted(plan.wanted)  # Which leaves little for the commit to check.
    hooks_of(job).drop_expired(lease, whole_change)


def _last_arrivals(spans: Snapshot, days: set[int]) -> dict[str, int]:
    """So that answers go on telling of spans that came after a seal, once those are dropped."""
    earlier = numbers_by_day(spans, LAST_ARRIVAL)
    newest = {day: max(spans.partitions[day].newest_version, earlier.get(day, -1)) for day in days}
    return {transaction_for(LAST_ARRIVAL, day): version for day, version in newest.items()}


def _require_no_older_release(job: Job) -> None:
    """A seal stops such a process from starting, but not one that already runs.

    It is known by its pins, which leave out the table of kept traces.
    """
    readers = [each for each in pins.live_readers(job.lake.database) if job.table_name in each.pins]
    older = [each.id for each in readers if KEPT_TRACES.name not in each.pins]
    # If this process seems old too, Postgres has been lost and does not know that table yet.
    if older and job.lake.pins.reader_id not in older:
        raise ConflictError(
            f"Retention waits, since {older[0]} runs an older release, which would take the kept "
            "traces for all the traffic. Upgrade or stop it."
        )


def _expired(job: Job, spans: Snapshot) -> list[DataFile]:
    """Another tool's file is not derived until it is compacted, so its date and later ones wait."""
    if (first := first_kept_day(job)) is None:
        return []
    files = [file for file in spans.files() if NO_DAY < file.day < first]
    first = min((file.day for file in files if file.version == UNVERSIONED), default=first)
    return sorted((file for file in files if file.day < first), key=lambda file: file.day)


def _keep_only_needed_bounds(job: Job, edge: int) -> None:
    """Drops the expired dates' bounds, and records those of the kept traces again."""
    lake, horizon = job.lake, bounds_horizon(job)
    lake.time_index.bounds.drop_before(edge)
    # A file that is not committed yet has just lost its bounds too, and is left to the fallback.
    folder, date = f"{job.table.partition_column}=", times.from_day_number(edge // DAY)
    lake.time_index.bounds.forget_files_before(folder, str(date))
    spans, dropped_until = job.handle.refresh("maintenance"), bounds.current_horizon(lake)

    def lacks_bounds(file: DataFile) -> bool:
        """Earlier settings may have dropped more bounds than these do."""
        first, last = file.time_span(job.table)
        return file.day * DAY < edge or (first < dropped_until and last >= horizon)

    bounds.record_files(lake, spans, [*filter(lacks_bounds, spans.files())], horizon, job.tell)
    lake.time_index.bounds.lower_horizon(horizon)


def _circumstances(job: Job) -> int:
    """Differs when the same spans may no longer be wanted. Scores are looked at once a date."""
    settings, kept = job.lake.settings, job.lake.catalog.handles.get(KEPT_TRACES.name)
    requests = kept.refresh("maintenance").files() if kept else ()
    firsts = [first_day_within(job, rule.period) for rule in settings.keep if rule.period]
    last_request = max((file.version for file in requests), default=-1)
    return checksum([policy_checksum(settings), first_kept_day(job), firsts, last_request])
