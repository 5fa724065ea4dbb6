"""What a sensor reports of a table. It all comes from the lake, whoever did the writing."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import dagster as dg

from trace_platform import times
from trace_platform.checks.registry import checks_for
from trace_platform.checks.results import CheckResult
from trace_platform.derive.engine.update import days_behind
from trace_platform.derive.progress import Position, changed_days
from trace_platform.errors import PlatformError
from trace_platform.lake import Lake
from trace_platform.orchestration.assets import code_version, has_dates, table_figures
from trace_platform.orchestration.checks import WATCHED_CHECKS, repeat_failures, report
from trace_platform.orchestration.internals import input_tags, version_tags
from trace_platform.orchestration.names import asset_key
from trace_platform.runtime import Platform
from trace_platform.settings.kinds import MIB
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.budget import Budget
from trace_platform.tables.trace_spans import TRACE_SPANS

_IDLE_SECONDS = 600
_FIRST_EVENT_ID = 1


@dataclass(frozen=True)
class Reported:
    """What Dagster has been told of one table. The sensor keeps it in its cursor."""

    position: Position = field(default_factory=Position)
    days_left: list[int] = field(default_factory=list)
    """Changed dates for which the last tick had no time."""
    at: int = 0
    """When, in seconds since 1970."""


def report_table(
    instance: dg.DagsterInstance, platform: Platform, name: str, last: Reported, deadline: float
) -> Reported:
    """New rows are a materialization. Compaction, or an idle table, gives an observation."""
    lake, now = platform.lake, int(times.now().timestamp())
    snapshot, key = lake.catalog.snapshot(name), asset_key(name)
    changed = (position := Position.of(snapshot)) != last.position
    if time.monotonic() > deadline or not (
        changed or last.days_left or now > last.at + _IDLE_SECONDS
    ):
        return last
    days = set(last.days_left)
    if changed:
        days |= changed_days(lake.catalog, name, last.position)
    created = position.table_id != last.position.table_id
    if not has_dates(snapshot.table) and (days or created):
        event = dg.AssetMaterialization(key, None, table_figures(snapshot))
        instance.report_runless_asset_event(event)
        days.clear()
    elif days:
        days -= _report_dates(instance, lake, snapshot, sorted(days), deadline)
    else:
        instance.report_runless_asset_event(dg.AssetObservation(key, None, table_figures(snapshot)))
    _report_checks(instance, platform, snapshot)
    return Reported(position, sorted(days), now)


def _report_dates(
    instance: dg.DagsterInstance, lake: Lake, snapshot: Snapshot, days: list[int], deadline: float
) -> set[int]:
    """Returns those for which there was time, at least one."""
    table, key, spans = snapshot.table, asset_key(snapshot.table.name), asset_key(TRACE_SPANS.name)
    behind = days_behind(lake.catalog, table.name) if table.written_by == "derive" else set()
    observed = instance.fetch_observations(spans, limit=1).records
    figures, done = table_figures(snapshot), set[int]()
    for day in days:
        date, files = str(times.from_day_number(day)), snapshot.partitions.get(day)
        tags = version_tags(files.newest_version if files else "empty", code_version(table))
        if table.upstream:
            seen = observed[0].storage_id if observed and day not in behind else _FIRST_EVENT_ID
            tags |= input_tags(spans, Position.of(snapshot).covered_version, seen)
        else:  # Dagster takes the version of an asset that it cannot run from observations.
            instance.report_runless_asset_event(dg.AssetObservation(key, partition=date, tags=tags))
        rows = sum(file.rows or 0 for file in files.files.values()) if files else 0
        metadata = {**figures, "dagster/partition_row_count": rows}
        instance.report_runless_asset_event(
            dg.AssetMaterialization(key, None, metadata, date, tags)
        )
        done.add(day)
        if time.monotonic() > deadline:
            break
    return done


def _report_checks(instance: dg.DagsterInstance, platform: Platform, snapshot: Snapshot) -> None:
    # The log's statistics settle our own files. Reading many of another tool's is left to a run.
    budget = Budget(scan_bytes=8 * MIB, memory_bytes=64 * MIB, seconds=2, ids=0)
    outcomes = []
    for check in checks_for([snapshot.table]):
        if check.name in WATCHED_CHECKS:
            with suppress(PlatformError), budget.applied():
                outcomes.append(CheckResult(check, check.run(platform)))
    report(instance, outcomes)
    repeat_failures(instance, snapshot.table)
