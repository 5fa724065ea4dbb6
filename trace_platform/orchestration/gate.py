"""The deployment gate in Dagster: its job and schedule, and the record of a run from outside."""

import os
from collections.abc import Iterator, Sequence

import dagster as dg
from pydantic import Field

from trace_platform.checks.results import CheckResult
from trace_platform.orchestration.checks import evaluations, report
from trace_platform.orchestration.local_instance import open_instance
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.runs import run_tags, skip_reason
from trace_platform.settings import Settings

_JOB = "deployment_gate"


class Choice(dg.Config):
    """Which of the gate's checks to run."""

    only: list[str] = Field(default=[], description="As `trace-platform check --only`.")


@dg.op(description="Runs every check, on datasets that are not yet assets too.")
def run_checks(
    context: dg.OpExecutionContext, config: Choice, platform: PlatformResource
) -> Iterator[object]:
    # Slow to import, and no other job needs them.
    from trace_platform.checks.gate import GateOptions, run_gate
    from trace_platform.orchestration.gate_server import serve_in_process

    # The gate opens the lake itself, since it must create and migrate nothing.
    outcomes = run_gate(platform.settings, serve_in_process, GateOptions(only=config.only))
    yield from evaluations(context.instance, outcomes)
    if skipped := [each.check.id for each in outcomes if each.verdict.skipped]:
        context.log.info(f"Skipped, with nothing to examine: {', '.join(skipped)}")
    if blockers := [f"{each.check.id}: {each.detail}" for each in outcomes if each.blocks]:
        raise dg.Failure("\n".join(blockers), allow_retries=False)
    yield dg.Output(None)


def definitions(settings: Settings) -> dg.Definitions:
    @dg.job(
        name=_JOB,
        description="Runs the checks of `trace-platform check`, and fails if one of them blocks.",
        run_tags=run_tags(settings),
    )
    def deployment_gate() -> None:
        run_checks()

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

    return dg.Definitions(jobs=[deployment_gate], schedules=[due])


def record(settings: Settings, outcomes: Sequence[CheckResult]) -> None:
    """In the instance at DAGSTER_HOME, or else in the one that `up` runs on this home."""
    if os.environ.get("DAGSTER_HOME"):
        instance = dg.DagsterInstance.get()
    else:
        (home := settings.home / "dagster").mkdir(mode=0o700, parents=True, exist_ok=True)
        instance = open_instance(home)
    with instance:
        report(instance, outcomes)
