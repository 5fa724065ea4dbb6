"""Derived tables as materializable assets, and what keeps them current."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from pydantic import Field

from trace_platform import times
from trace_platform.maintenance.runner import Status, TaskOptions, needs, run_task, tables_for
from trace_platform.orchestration.assets import table_spec
from trace_platform.orchestration.names import PARTITION_CHECK, asset_key, op_name
from trace_platform.orchestration.platforms import SharedPlatform
from trace_platform.orchestration.reports import record, report_metadata, skip_note
from trace_platform.orchestration.runs import RETRIES, skip_reason, time_limit
from trace_platform.orchestration.table_events import table_events
from trace_platform.runtime import Platform
from trace_platform.settings import Settings
from trace_platform.tables.declaration import Table

_MOST_DAYS = 3660
_IDLE_REPORT = timedelta(minutes=10)


class Dates(dg.Config):
    """Dates to derive again from scratch. Without them, only what is new is derived."""

    first_date: str = Field(default="", description="In UTC, like 2025-01-31.")
    last_date: str = Field(default="", description="Inclusive. By default, the first date.")

    def days(self) -> range:
        if not self.first_date and not self.last_date:
            return range(0)
        first, last = _day(self.first_date), _day(self.last_date or self.first_date)
        if not 0 <= last - first < _MOST_DAYS:
            cause = f"last_date must be from first_date to {_MOST_DAYS:,} days after it."
            raise dg.Failure(cause, allow_retries=False)
        return range(first, last + 1)


def derived_asset(table: Table, settings: Settings) -> dg.AssetsDefinition:
    usual = _IDLE_REPORT + settings.dagster_derive_interval
    freshness = dg.FreshnessPolicy.time_window(fail_window=3 * usual, warn_window=1.5 * usual)
    spec = table_spec(table, settings).replace_attributes(
        freshness_policy=freshness, skippable=True
    )

    @dg.multi_asset(name=op_name(table.name), specs=[spec], retry_policy=RETRIES)
    def derive(
        context: dg.AssetExecutionContext, config: Dates, platform: dg.ResourceParam[Platform]
    ) -> Iterator[dg.MaterializeResult[None]]:
        lake, days = platform.lake, config.days()
        report = run_task(lake, "derive", table.name, TaskOptions(days=days))
        if report.status != Status.SKIPPED:
            yield dg.MaterializeResult(metadata=report_metadata(lake, report))
        elif days:  # The holder is not rebuilding these dates, so wait for it.
            context.log.warning(skip_note(report))
            raise dg.RetryRequested(max_retries=40, seconds_to_wait=15)
        else:
            record(context.op_execution_context, lake, report)

    return derive


def derive_jobs(tables: Sequence[Table], settings: Settings) -> list[UnresolvedAssetJobDefinition]:
    """One run for all the tables, since a launch costs more than a minute's deriving."""
    names = {name for table in tables for name in (table.name, *table.upstream)}
    # A span in the wrong partition would be derived wrongly, so this check holds the run back.
    checks = [dg.AssetCheckKey(asset_key(name), PARTITION_CHECK) for name in sorted(names)]
    assets = dg.AssetSelection.assets(*(asset_key(table.name) for table in tables))
    selection = assets.without_checks() | dg.AssetSelection.checks(*checks)

    @dg.config_mapping
    def same_dates(dates: Dates) -> dict[str, Any]:
        return {"ops": {op_name(table.name): {"config": dates.model_dump()} for table in tables}}

    return [
        dg.define_asset_job(
            "derive",
            selection,
            description="Brings every derived table up to date with the spans.",
            run_tags=time_limit(settings),
        ),
        dg.define_asset_job(
            "rebuild_derived",
            selection,
            config=same_dates,
            description="Derives a range of dates again from scratch, in every derived table.",
            run_tags=time_limit(settings, long=True),
        ),
    ]


def derive_sensor(settings: Settings, shared_platform: SharedPlatform) -> dg.SensorDefinition:
    @dg.sensor(
        job_name="derive",
        description="Starts a run when a derived table is behind, and vouches for an idle one.",
        minimum_interval_seconds=max(1, int(settings.dagster_derive_interval.total_seconds())),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def underived_spans(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance = context.instance
        if reason := skip_reason(instance, "derive"):
            return dg.SensorResult(skip_reason=reason)
        with shared_platform.platform() as platform:
            lake, events = platform.lake, []
            names = tables_for(lake, "derive")
            if any(needs(lake, "derive", name) for name in names):
                return dg.SensorResult(run_requests=[dg.RunRequest()])
            # Freshness goes by the last materialization, and a table that lacks nothing is fresh.
            due = (times.now() - _IDLE_REPORT).timestamp()
            for name in names:
                last = instance.get_latest_materialization_event(asset_key(name))
                if not last or last.timestamp < due:
                    events += table_events(
                        platform, name, "Up to date: there was nothing to derive."
                    )
        return dg.SensorResult(skip_reason="There is nothing to derive.", asset_events=events)

    return underived_spans


def _day(text: str) -> int:
    try:
        return times.day_number(date.fromisoformat(text))
    except ValueError:
        cause = f"{text!r} is not a date; write first_date and last_date like 2025-01-31."
        raise dg.Failure(cause, allow_retries=False) from None
