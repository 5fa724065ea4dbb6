from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

if TYPE_CHECKING:
    from trace_platform.maintenance.erasure.scrub import Scrubbing
    from trace_platform.maintenance.tasks.delete import Deletion

app = typer.Typer()


@app.command()
def delete(
    trace_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="The traces to erase.")
    ] = None,
    attributes: Annotated[
        list[str] | None,
        typer.Option(
            "--attribute",
            metavar="KEY=VALUE",
            help="Erase the traces that have this attribute. Given twice, those that have both.",
        ),
    ] = None,
    start: Annotated[str | None, typer.Option(help="Look for attributes from this time.")] = None,
    end: Annotated[str | None, typer.Option(help="Look for attributes before this time.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Erase whole traces from every table, and say where copies may remain."""
    from trace_platform.maintenance.job import TaskOptions
    from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces

    if bool(trace_ids) == bool(attributes):
        raise typer.BadParameter("Give either trace ids or --attribute.")
    pairs = [text.partition("=") for text in attributes or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise typer.BadParameter("Write it like user.id=42.", param_hint="--attribute")
    selection = TracesToDelete(
        trace_ids=trace_ids or (),
        attributes=[(key, value) for key, _, value in pairs],
        start=None if start is None else times.parse_time(start, times.now()),
        end=None if end is None else times.parse_time(end, times.now()),
    )
    with working() as progress, session.platform(writes=not dry_run) as platform:
        options = TaskOptions(dry_run=dry_run, patience=LEASE_PATIENCE, progress=progress)
        report = delete_traces(platform.lake, selection, options)
    if as_json:
        print_json(asdict(report))
        return
    verb = "Would erase" if dry_run else "Erased"
    say(f"{verb} {report.traces:,} traces, {report.spans:,} spans.")
    show_aftermath(report)


def show_aftermath(report: "Deletion | Scrubbing") -> None:
    for table, rows in report.other_rows.items():
        say(f"Also in {table}: {rows:,} {'row' if rows == 1 else 'rows'}.")
    if report.bytes_gone_after:
        moment = times.rfc3339(report.bytes_gone_after.replace(microsecond=0))
        say(f"Their bytes are physically gone with the first vacuum after {moment}.")
        say(f"The record is {report.record} in the lake.")
    say("Not reached:")
    for place in report.not_reached:
        say(f"- {place}")
