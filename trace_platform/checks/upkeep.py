"""Whether maintenance is safe, and keeping up. The log alone tells."""

from collections.abc import Iterable
from datetime import timedelta

from trace_platform import times
from trace_platform.checks.model import Offence, Verdict, nothing_to_judge
from trace_platform.checks.sampling import users_files
from trace_platform.derive.changes import newer_files
from trace_platform.derive.marks import covered_version
from trace_platform.lake.files import DataFile
from trace_platform.maintenance.layout import Effort, merges
from trace_platform.maintenance.safety import SAFE_GRACE, vacuum_hazards
from trace_platform.runtime import Platform
from trace_platform.tables.trace_spans import CANARY_DAY, TRACE_SPANS


def check_vacuum(platform: Platform) -> Verdict:
    grace = platform.settings.vacuum_grace
    figures = {"grace_hours": grace / timedelta(hours=1)}
    if hazards := vacuum_hazards(platform.settings):
        advice = f"Set it to {times.format_duration(SAFE_GRACE)} or more."
        return Verdict(passed=False, detail=" ".join([*hazards, advice]), figures=figures)
    detail = f"Vacuum keeps a removed file for {times.format_duration(grace)}."
    return Verdict(passed=True, detail=detail, figures=figures)


def check_small_files(platform: Platform, name: str) -> Verdict:
    snapshot, settings = platform.lake.snapshot(name), platform.settings
    table, now = snapshot.table, times.micros(platform.lake.clock())
    overdue_before = (now - times.micros(settings.gate_freshness)) // 1000
    offences, total = [], 0
    for partition in snapshot.partitions.values():
        planned = merges(table, partition.files.values(), Effort.TIERED, now)
        waiting = [file for sources in planned for file in sources]
        total += len(waiting)
        overdue = sum(file.modified_ms < overdue_before for file in waiting)
        if overdue >= table.maintenance.compact_min_files:
            date = waiting[0].partition_values.get(table.partition_column)
            offences.append(Offence(str(date), f"has {overdue:,} files overdue for compaction"))
    passed = not offences and total < settings.gate_small_files
    detail = f"{total:,} of {snapshot.file_count:,} files await compaction."
    if not passed:
        detail += (
            f" See that Dagster runs, or run `trace-platform maintain compact --table {name}`."
        )
    figures = {"files": snapshot.file_count, "files_to_merge": total}
    return Verdict(passed=passed, detail=detail, figures=figures, offences=offences)


def check_freshness(platform: Platform, name: str) -> Verdict:
    lake, limit = platform.lake, platform.settings.gate_freshness
    snapshot, now = lake.snapshot(name), times.micros(lake.clock())
    if snapshot.table.written_by == "derive":
        underived = newer_files(lake.snapshot(TRACE_SPANS), covered_version(snapshot))
        since = min(_written(f for f in underived if f.day != CANARY_DAY), default=now)
        what, advice = "The table is {} behind the spans.", "See that Dagster runs"
        advice += ", or run `trace-platform maintain all`."
    elif snapshot.table.written_by == "ingest":
        if not (files := users_files(snapshot)):
            return nothing_to_judge("the lake has no spans")
        # A sender with a wrong clock must not vouch for the years until its spans' time.
        since = max(min(f.time_span(snapshot.table)[1], f.modified_ms * 1000) for f in files)
        what, advice = "The newest span is {} old.", "See that senders reach a server."
    else:
        if not snapshot.file_count:
            return nothing_to_judge("the table has no rows")
        since, advice = max(_written(snapshot.files())), ""
        what = "The last write was {} ago. Users write this table when they like."
    lag = timedelta(seconds=max(0, now - since) // times.SECOND)
    passed = lag <= limit or not advice
    detail = what.format(lag) + ("" if passed else f" {advice}")
    return Verdict(passed=passed, detail=detail, figures={"lag_seconds": lag.total_seconds()})


def _written(files: Iterable[DataFile]) -> list[int]:
    return [file.modified_ms * 1000 for file in files]
