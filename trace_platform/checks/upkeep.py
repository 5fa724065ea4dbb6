"""Whether maintenance is safe, and keeping up. No data file is read."""

from collections.abc import Iterable
from datetime import timedelta

from trace_platform import times
from trace_platform.checks.attribute_index import check_index_freshness
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.derive.engine.update import days_behind
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.maintenance.compaction.planner import CompactionEffort, merges
from trace_platform.maintenance.erasure import records
from trace_platform.maintenance.safety import SAFE_GRACE, vacuum_hazards
from trace_platform.runtime import Platform
from trace_platform.spans.canaries import is_users_day, users_files
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.tables.trace_spans import TRACE_SPANS

_ERASURE_TIME = timedelta(hours=1)


def check_vacuum(platform: Platform) -> Verdict:
    grace = platform.settings.vacuum_grace
    figures = {"grace_hours": grace / timedelta(hours=1)}
    if hazards := vacuum_hazards(platform.settings):
        advice = f"Set it to {times.format_duration(SAFE_GRACE)} or more."
        return Verdict(passed=False, detail=" ".join([*hazards, advice]), figures=figures)
    detail = f"Vacuum keeps a removed file for {times.format_duration(grace)}."
    return Verdict(passed=True, detail=detail, figures=figures)


def check_erasures(platform: Platform) -> Verdict:
    unfinished, now = records.unfinished(platform.lake.store), platform.lake.clock()
    overdue = [
        Violation(record.id, f"is an erasure of kind {record.kind} that has not finished")
        for record in unfinished
        if now - record.requested_at > _ERASURE_TIME
    ]
    detail = f"Erasures under way: {len(unfinished):,}."
    if overdue:
        detail = (
            f"{overdue[0]}, so what it names may still be stored. See that Dagster runs, or run "
            "`trace-platform maintain erase`."
        )
    figures = {"unfinished": len(unfinished), "overdue": len(overdue)}
    return Verdict(passed=not overdue, detail=detail, figures=figures, violations=overdue)


def check_small_files(platform: Platform, name: str) -> Verdict:
    snapshot, settings = platform.lake.catalog.snapshot(name), platform.settings
    table, now = snapshot.table, times.micros(platform.lake.clock())
    overdue_before = (now - times.micros(settings.gate_freshness)) // 1000
    violations, total = [], 0
    for partition in snapshot.partitions.values():
        planned = merges(table, partition.files.values(), CompactionEffort.TIERED, now)
        waiting = [file for sources in planned for file in sources]
        total += len(waiting)
        overdue = sum(file.modified_ms < overdue_before for file in waiting)
        if overdue >= table.maintenance.compact_min_files:
            date = waiting[0].partition_values.get(table.partition_column)
            violations.append(Violation(str(date), f"has {overdue:,} files overdue for compaction"))
    passed = not violations and total < settings.gate_small_files
    detail = f"{total:,} of {snapshot.file_count:,} files await compaction."
    if not passed:
        detail += (
            f" See that Dagster runs, or run `trace-platform maintain compact --table {name}`."
        )
    figures = {
        "sample_size": snapshot.file_count,
        "files": snapshot.file_count,
        "files_to_merge": total,
    }
    return Verdict(passed=passed, detail=detail, figures=figures, violations=violations)


def check_freshness(platform: Platform, name: str) -> Verdict:
    lake, limit = platform.lake, platform.settings.gate_freshness
    snapshot, now = lake.catalog.snapshot(name), times.micros(lake.clock())
    if snapshot.table.written_by == "index":
        return check_index_freshness(platform)
    behind: list[Violation] = []
    if snapshot.table.written_by == "derive":
        underived = newer_files(lake.catalog.snapshot(TRACE_SPANS), covered_version(snapshot))
        since = min(_written(users_files(underived)), default=now)
        days = sorted(filter(is_users_day, days_behind(lake.catalog, name) - {NO_DAY}))
        behind = [Violation(str(times.from_day_number(day)), "awaits deriving") for day in days]
        what, advice = "The table is {} behind the spans.", "See that Dagster runs"
        advice += ", or run `trace-platform maintain all`."
    elif snapshot.table.written_by == "ingest":
        if not (files := users_files(snapshot.files())):
            return skipped("the lake has no spans")
        # A sender with a wrong clock must not vouch for the years until its spans' time.
        since = max(min(f.time_span(snapshot.table)[1], f.modified_ms * 1000) for f in files)
        what, advice = "The newest span is {} old.", "See that senders reach a server."
    else:
        if not snapshot.file_count:
            return skipped("the table has no rows")
        since, advice = max(_written(snapshot.files())), ""
        what = "The last write was {} ago. Users write this table when they like."
    lag = timedelta(seconds=max(0, now - since) // times.SECOND)
    passed = lag <= limit or not advice
    detail = what.format(lag) + ("" if passed else f" {advice}")
    if behind:
        detail += f" Dates that await deriving: {len(behind):,}, from {behind[0].subject}."
    figures = {"lag_seconds": lag.total_seconds(), "dates_behind": len(behind)}
    return Verdict(passed=passed, detail=detail, figures=figures, violations=behind)


def _written(files: Iterable[DataFile]) -> list[int]:
    return [file.modified_ms * 1000 for file in files]
