"""A task's report, as Dagster shows it."""

from typing import Any

import dagster as dg

from trace_platform.lake import Lake
from trace_platform.maintenance.runner import Status, TaskReport
from trace_platform.orchestration.assets import table_figures
from trace_platform.orchestration.names import asset_key

SKIPPED_TAG = "trace_platform/skipped"


def skip_note(report: TaskReport) -> str:
    part = "" if report.status == Status.SKIPPED else "some dates of "
    return f"Skipped {report.task} of {part}{report.table}: {report.holder} holds the lease."


def report_metadata(lake: Lake, report: TaskReport) -> dict[str, Any]:
    details = {"seconds": report.seconds, **report.details}
    return {
        **table_figures(lake.catalog.snapshot(report.table)),
        "task": report.task,
        "files_before": report.files_before,
        "files_after": report.files_after,
        "bytes_before": report.bytes_before,
        "bytes_after": report.bytes_after,
        # By task, so that one plot does not mix the seconds of a warmup and of a compaction.
        **{f"{report.task}/{name}": value for name, value in details.items()},
    }


def record(context: dg.OpExecutionContext, lake: Lake, report: TaskReport) -> None:
    """In the run's log, and on the table's asset if there is something to see."""
    key, subject = asset_key(report.table), f"{report.task} of {report.table}"
    if report.holder:
        context.log.warning(note := skip_note(report))
        context.instance.add_run_tags(context.run.run_id, {SKIPPED_TAG: "lease-held"})
        context.log_event(dg.AssetObservation(key, note, {"task": report.task, "skipped": note}))
    if problems := report.details.get("problems"):
        context.log.warning(f"Problems in {subject}: {problems}")
    # Servers often have the new footers before they are asked, and that is worth showing too.
    worked = report.status == Status.DONE or report.details.get("files_tried")
    if worked and report.dry_run:
        context.log.info(f"Dry run of {subject}, which has work to do: {dict(report.details)}")
    elif worked:
        metadata = report_metadata(lake, report)
        context.log_event(dg.AssetObservation(key, f"Ran {subject}.", metadata))
    elif not report.holder:
        context.log.info(f"{'Dry run' if report.dry_run else 'Run'} of {subject}: nothing to do.")
