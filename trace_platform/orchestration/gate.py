"""The deployment gate in Dagster: its job and schedule, and the record of a run from outside."""

import os
from collections.abc import Iterator, Sequence

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from pydantic import Field

from trace_platform.checks.results import CheckResult
from trace_platform.orchestration.checks import outcome_result
from trace_platform.orchestration.local_instance import open_instance
from trace_platform.orchestration.names import asset_key
from trace_platform.orchestration.runs import skip_reason, time_limit
from trace_platform.settings import Settings

_JOB = "deployment_gate"


class Choice(dg.Config):
    only: list[str] = Field(default=[], description="As `trace-platform check --only`.")


def gate_job(settings: Settings) -> dg.JobDefinition:
    """One op that opens the lake itself: the `platform` resource would migrate it."""

    @dg.op(description="Runs every check, on datasets that are not yet assets too.")
    def run_checks(context: dg.OpExecutionContext, config: Choice) -> Iterator[object]:
        # Slow to import, and no other job needs them.
        from trace_platform.checks.gate import GateOptions, run_gate
        from trace_platform.orchestration.gate_server import serve_in_process

        outcomes = run_gate(settings, serve_in_process, GateOptions(only=config.only))
        yield from _evaluations(context.instance, outcomes)
        if blockers := [f"{each.check.id}: {each.detail}" for each in outcomes if each.blocks]:
            raise dg.Failure("\n".join(blockers), allow_retries=False)
        yield dg.Output(None)

    @dg.job(
        name=_JOB,
        description="Runs the checks of `trace-platform check`, and fails if one of them blocks.",
        run_tags=time_limit(settings),
    )
    def deployment_gate() -> None:
        run_checks()

    return deployment_gate


def gate_schedule(settings: Settings) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{_JOB}_schedule",
        job_name=_JOB,
        description="Runs the gate between deployments, so that its figures have a history.",
        cron_schedule=settings.gate_schedule,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def due(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        reason = skip_reason(context.instance, _JOB)
        return dg.SkipReason(reason) if reason else dg.RunRequest()

    return due


def record(settings: Settings, outcomes: Sequence[CheckResult]) -> None:
    """In the instance at DAGSTER_HOME, or else in the one that `up` runs on this home."""
    if os.environ.get("DAGSTER_HOME"):
        instance = dg.DagsterInstance.get()
    else:
        (home := settings.home / "dagster").mkdir(mode=0o700, parents=True, exist_ok=True)
        instance = open_instance(home)
    with instance:
        for evaluation in _evaluations(instance, outcomes):
            instance.report_runless_asset_event(evaluation)


def _evaluations(
    instance: dg.DagsterInstance, outcomes: Sequence[CheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The UI shows a check's status only beside the materialization that it names."""
    keys = {asset_key(outcome.check.asset) for outcome in outcomes}
    targets = {
        entry.asset_key: AssetCheckEvaluationTargetMaterializationData(
            storage_id=last.storage_id, run_id=last.run_id, timestamp=last.timestamp
        )
        for entry in (each.asset_entry for each in instance.get_asset_records(list(keys)))
        if (last := entry.last_materialization_record)
    }
    for outcome in (each for each in outcomes if not each.verdict.skipped):
        result, key = outcome_result(outcome), asset_key(outcome.check.asset)
        yield dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=outcome.check.name,
            passed=result.passed,
            metadata=result.metadata,
            target_materialization_data=targets.get(key),
            severity=result.severity,
            description=result.description,
            blocking=outcome.blocking,
        )
