from dataclasses import asdict
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, print_table, say
from trace_platform.cli.progress import working
from trace_platform.errors import InvalidInputError

if TYPE_CHECKING:
    from trace_platform.maintenance.job import TaskReport

app = typer.Typer()

_DATE = ["%Y-%m-%d"]


class Task(StrEnum):
    """The tasks that `maintain` offers."""

    ERASE = "erase"
    DERIVE = "derive"
    COMPACT = "compact"
    CLUSTER = "cluster"
    INDEX = "index"
    CHECKPOINT = "checkpoint"
    RETENTION = "retention"
    VACUUM = "vacuum"
    WARMUP = "warmup"
    ALL = "all"


@app.command()
def maintain(
    task: Annotated[Task, typer.Argument(help="What to do.")],
    table: Annotated[str | None, typer.Option(help="One table; by default all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing.")] = False,
    start: Annotated[
        datetime | None, typer.Option(formats=_DATE, help="derive: the first date to rebuild.")
    ] = None,
    end: Annotated[
        datetime | None, typer.Option(formats=_DATE, help="derive: the date to stop before.")
    ] = None,
    grace: Annotated[
        str | None, typer.Option(help="vacuum: how long removed files are kept, like 24h.")
    ] = None,
    unsafe: Annotated[
        bool, typer.Option("--unsafe", help="vacuum: allow a grace below the safe minimum.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a maintenance task now, on all that needs it. A lease that another holds is a skip."""
    from trace_platform.maintenance.runner import TaskOptions, run_tasks

    if (start or end) and task is not Task.DERIVE:
        raise typer.BadParameter("--start and --end go only with derive.")
    if start and end and end <= start:
        raise typer.BadParameter("--end must be after --start.")
    overrides: dict[str, Any] = {"unsafe_vacuum": True} if unsafe else {}
    if grace is not None:
        try:
            overrides["vacuum_grace"] = times.parse_duration(grace)
        except InvalidInputError as error:
            raise typer.BadParameter(str(error), param_hint="--grace") from None
    first = times.day_number(start.date()) if start else 0
    stop = times.day_number(end.date()) if end else times.END_OF_TIME // times.DAY + 1
    reports: list[TaskReport] = []
    try:
        with working() as progress, session.platform(writes=not dry_run, **overrides) as platform:
            days = range(first, stop) if start or end else ()
            options = TaskOptions(dry_run=dry_run, thorough=True, days=days, progress=progress)
            reports += run_tasks(platform.lake, task.value, table, options)
    finally:  # What was done before a failure is reported too.
        if reports:
            _show(reports, as_json=as_json, dry_run=dry_run)


def _show(reports: "list[TaskReport]", *, as_json: bool, dry_run: bool) -> None:
    if as_json:
        print_json({"tasks": [asdict(report) for report in reports]})
        return
    print_table(map(_row, reports))
    for report in reports:
        for line in cast(list[str], report.details.get("kept", [])):
            say(f"Stays: {line}")
    if dry_run:
        say("This was a dry run: nothing was changed.")


def _row(report: "TaskReport") -> dict[str, object]:
    metadata = [
        f"{name.replace('_', ' ')} {', '.join(value) if isinstance(value, list) else value}"
        for name, value in report.details.items()
        if value and name != "kept"
        if (report.status == "done" or name in ("files_held_back", "held_back_by"))
    ]
    if report.holder:
        metadata.append(f"leased for {report.holder}")
    return {
        "task": report.task,
        "table": report.table,
        "status": "to do"
        if report.dry_run and report.status == "done"
        else report.status.replace("_", " "),
        "files": f"{report.files_before:,} → {report.files_after:,}",
        "bytes": f"{report.bytes_before:,} → {report.bytes_after:,}",
        "details": "; ".join(metadata),
    }
