import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, print_json
from trace_platform.cli.selection import End, MatchChoice, MatchOption, Start, with_selection

if TYPE_CHECKING:
    from trace_platform.query.selection import Selection

app = typer.Typer()


class Format(StrEnum):
    json = "json"
    protobuf = "protobuf"


@app.command()
@with_selection
def export(
    selection: "Selection",
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Without ids, a search decides.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, compressed if it ends in .gz or .zst."),
    ] = None,
    encoding: Annotated[
        Format, typer.Option("--format", help="JSON Lines, or protobuf in frames.")
    ] = Format.json,
    start: Start = None,
    end: End = None,
    match: MatchOption = MatchChoice.trace,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the newest so many.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write whole traces as OTLP, which `ingest` reads back. Exits 1 if an id is unknown."""
    from trace_platform.cli.destination import destination
    from trace_platform.query.search.traces import Search
    from trace_platform.query.selection import Selection
    from trace_platform.query.traces import export as exporting

    if ids and (start or end or limit or selection != Selection()):
        raise typer.BadParameter("Give trace ids or a search, not both.")
    output = None if output == Path("-") else output
    if as_json and output is None:
        raise typer.BadParameter("--json reports on standard output, so it needs --output.")
    on_screen = output is None and sys.stdout.isatty()
    if on_screen and encoding is Format.protobuf:
        raise typer.BadParameter("Protobuf is not for a terminal; give --output.")
    encode = exporting.as_frame if encoding is Format.protobuf else exporting.as_line
    search = Search(start=start, end=end, selection=selection, match=match.value)
    named, report = exporting.named_ids(ids or ()), exporting.ExportReport()
    with session.platform() as platform, destination(output) as file:
        steps = named or exporting.found_ids(platform.engine, search, limit)
        for request in exporting.requests(platform.engine, steps, report):
            if on_screen:
                print_json(request)
            else:
                file.write(encode(request))
    for trace_id in report.missing:
        complain(f"There is no trace {trace_id}.")
    if as_json:
        print_json(asdict(report))
    else:
        complain(f"Exported {report.traces:,} traces with {report.spans:,} spans.")
    if not (ids or start or report.traces):
        complain("The search covered only the default window; --start goes further back.")
    raise typer.Exit(1 if report.missing else 0)
