"""The tables that are computed from spans: assets that are backfilled by date, and `derive`.

Dagster runs a partitioned asset only for given partitions. New spans can be of any date, so the
job that follows them by Delta version is made of ops, with a step named for each table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from trace_platform import times
from trace_platform.checks.context import CheckContext
from trace_platform.checks.registry import PARTITION_CHECK, checks_for
from trace_platform.checks.results import evaluate
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.maintenance.runner import (
    Status,
    TaskOptions,
    TaskReport,
    needs,
    run_task,
    run_tasks,
    tables_for,
)
from trace_platform.orchestration.assets import is_computed, table_spec
from trace_platform.orchestration.checks import evaluations, repeat_failures, retry_failures
from trace_platform.orchestration.inventory import Inventory
from trace_platform.orchestration.names import asset_key, op_name
from trace_platform.orchestration.reports import record, report_metadata, skip_note
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.runs import RETRIES, date_range, run_tags, skip_reason
from trace_platform.runtime import Platform
from trace_platform.settings import Settings
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS

_DERIVE = "derive"
_LEASE_PATIENCE_SECONDS = 600
_RETRY_FAILED_DATES = (
    dg.AutomationCondition.execution_failed()
    & dg.AutomationCondition.cron_tick_passed("5 */6 * * *")
    & ~dg.AutomationCondition.in_progress()
).with_label("retry failed dates every six hours")


class Dates(dg.Config):
    """Dates to compute again from scratch. They take the place of the run's partitions."""

    first_date: str = Field(default="", description="In UTC, like 2025-01-31.")
    last_date: str = Field(default="", description="Inclusive. By default, the first date.")


class RequiredDates(Dates):
    """Dates to derive again from scratch."""

    first_date: str = Field(description="In UTC, like 2025-01-31.")


def definitions(inventory: Inventory, settings: Settings) -> dg.Definitions:
    computed = [table for table in inventory.tables if is_computed(table)]
    derived = [table for table in computed if table.written_by == _DERIVE]
    assets = dg.AssetSelection.assets(*(asset_key(table.name) for table in derived))
    guard = dg.AssetCheckKey(asset_key(TRACE_SPANS.name), PARTITION_CHECK)
    backfill = dg.define_asset_job(
        "backfill_derived",
        assets.without_checks() | dg.AssetSelection.checks(guard),
        description="Derives the selected dates again from scratch, in every derived table.",
        run_tags=run_tags(settings, long=True),
    )
    return dg.Definitions(
        assets=[_asset(table, inventory, settings) for table in computed],
        jobs=[backfill, *_derive_jobs(derived, settings)],
        sensors=[_derive_sensor(settings)],
    )


def _asset(table: Table, inventory: Inventory, settings: Settings) -> dg.AssetsDefinition:
    spec = table_spec(table, settings, inventory.first_date)
    per_run = settings.dagster_dates_per_run

    @dg.multi_asset(
        name=op_name(table.name),
        specs=[spec.replace_attributes(automation_condition=_RETRY_FAILED_DATES)],
        backfill_policy=(
            dg.BackfillPolicy.multi_run(per_run) if per_run else dg.BackfillPolicy.single_run()
        ),
        retry_policy=RETRIES,
    )
    def compute(
        context: dg.AssetExecutionContext, config: Dates, platform: PlatformResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        typed, opened = date_range(config.first_date, config.last_date), platform.for_run()
        days = typed or date_range(*context.partition_key_range)
        report = _rebuild(opened, table, days, must_exist=bool(typed))
        yield dg.MaterializeResult(metadata=report_metadata(opened.lake, report))
        repeat_failures(context.instance, table)
        retry_failures(context.instance, opened, table)

    return compute


def _rebuild(platform: Platform, table: Table, days: range, *, must_exist: bool) -> TaskReport:
    options = TaskOptions(days=days, only_days=days, patience=_LEASE_PATIENCE_SECONDS)
    report = run_task(platform.lake, table.written_by, table.name, options)
    if report.holder:
        raise dg.Failure(skip_note(report))
    if sealed := sorted(sealed_days(platform.lake.catalog.snapshot(table)).intersection(days)):
        dates = [str(times.from_day_number(day)) for day in sealed]
        dg.get_dagster_logger().warning(
            f"Sealed dates stay as they are, since retention has taken their spans: "
            f"{', '.join(dates)}."
        )
        return replace(report, details={**report.details, "sealed_and_left": dates})
    if must_exist and report.status == Status.NOTHING_TO_DO:
        raise dg.Failure("The lake has no spans of those dates.", allow_retries=False)
    return report


@dg.op(
    description="Holds the run back if a span is in the wrong partition.",
    out=dg.Out(dg.Nothing),
    retry_policy=RETRIES,
)
def check_span_partitions(
    context: dg.OpExecutionContext, platform: PlatformResource
) -> Iterator[object]:
    [check] = [each for each in checks_for([TRACE_SPANS]) if each.name == PARTITION_CHECK]
    outcome = evaluate(check, CheckContext(platform.for_run()))
    if outcome.ran:
        yield from evaluations(context.instance, [outcome])
    if outcome.blocks:
        raise dg.Failure(outcome.detail, allow_retries=not outcome.ran)
    yield dg.Output(None)


@dg.op(
    description="Reads the new spans once, and derives every table from them.",
    ins={"checked": dg.In(dg.Nothing)},
    out=dg.Out(dg.Nothing),
)
def derive_new_spans(context: dg.OpExecutionContext, platform: PlatformResource) -> None:
    try:
        for report in run_tasks(platform.for_run().lake, _DERIVE):
            platform.reports[report.table] = report
    except Exception as error:  # One table's fault must fail only that table's step.
        context.log.warning(f"The tables that are left will be derived one by one: {error}")


def _derive_jobs(tables: Sequence[Table], settings: Settings) -> list[dg.JobDefinition]:
    """One run for all the tables, since a launch costs more than a minute's deriving."""
    by_step = {op_name(table.name): table for table in tables}

    @dg.op(
        description="Records what was derived for one table, or derives it if that is still to do.",
        ins={"checked": dg.In(dg.Nothing)},
        retry_policy=RETRIES,
    )
    def derive_table(
        context: dg.OpExecutionContext, config: Dates, platform: PlatformResource
    ) -> None:
        table, opened = by_step[context.op_handle.name], platform.for_run()
        if days := date_range(config.first_date, config.last_date):
            report = _rebuild(opened, table, days, must_exist=True)
        elif context.job_name == _DERIVE:
            shared = platform.reports.pop(table.name, None)
            report = shared or run_task(opened.lake, _DERIVE, table.name)
        else:
            raise dg.Failure("Choose the dates: set first_date.", allow_retries=False)
        if report.status != Status.DONE:
            record(context, opened.lake, report)
            return
        metadata = report_metadata(opened.lake, report)
        context.log_event(dg.AssetMaterialization(asset_key(table.name), metadata=metadata))
        repeat_failures(context.instance, table)
        if days:
            retry_failures(context.instance, opened, table)

    check_spans = check_span_partitions.alias(f"{TRACE_SPANS.name}_checks")

    @dg.config_mapping
    def same_dates(dates: RequiredDates) -> dict[str, Any]:
        return {"ops": {name: {"config": dates.model_dump()} for name in by_step}}

    @dg.job(
        description="Derives the spans that are new, whatever their dates.",
        run_tags=run_tags(settings, urgent=True),
    )
    def derive() -> None:
        derived = derive_new_spans(checked=check_spans())
        for name in by_step:
            derive_table.alias(name)(checked=derived)

    @dg.job(
        description="Derives the dates in its config again from scratch.",
        config=same_dates,
        run_tags=run_tags(settings, long=True),
    )
    def rebuild_derived() -> None:
        checked = check_spans()
        for name in by_step:
            derive_table.alias(name)(checked=checked)

    return [derive, rebuild_derived]


def _derive_sensor(settings: Settings) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=_DERIVE,
        description="Starts a run when a derived table is behind the spans' Delta version.",
        minimum_interval_seconds=max(1, int(settings.dagster_derive_interval.total_seconds())),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def underived_spans(
        context: dg.SensorEvaluationContext, platform: PlatformResource
    ) -> dg.RunRequest | dg.SkipReason:
        if reason := skip_reason(context.instance, _DERIVE):
            return dg.SkipReason(reason)
        with platform.for_tick() as opened:
            if any(needs(opened.lake, _DERIVE, name) for name in tables_for(opened.lake, _DERIVE)):
                return dg.RunRequest()
        return dg.SkipReason("There is nothing to derive.")

    return underived_spans
