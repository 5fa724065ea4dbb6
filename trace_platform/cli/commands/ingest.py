from dataclasses import asdict
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, console, print_json, say

app = typer.Typer()


@app.command()
def ingest(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Files, folders, or - for standard input."),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Import OTLP, Jaeger, Zipkin and console files. Exits 1 if any part could not go in."""
    from rich.progress import DownloadColumn, Progress

    from trace_platform.cli.upload import upload_records
    from trace_platform.ingest.files import read_traces
    from trace_platform.ingest.importer import import_records

    screen = console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    task = bar.add_task("Importing", total=None)
    records = read_traces(
        sources, lambda done, total: bar.update(task, completed=done, total=total)
    )
    if session.server_url():
        with session.api() as api, bar:
            report = upload_records(api, records)
    else:  # A local import takes larger batches and records than a request may hold.
        with session.platform(writes=True) as platform, bar:
            report = import_records(platform.lake.appender, records, complain)
    if as_json:
        print_json(asdict(report))
    else:
        faults = f"; {report.rejected:,} rejected, {report.broken:,} broken records"
        say(f"Imported {report.spans:,} spans{faults if report.rejected or report.broken else ''}.")
    raise typer.Exit(1 if report.rejected or report.broken else 0)
