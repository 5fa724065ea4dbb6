import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, print_json
from trace_platform.cli.selection import (
    End,
    Filters,
    MatchChoice,
    MatchOption,
    Start,
    with_selection,
)

if TYPE_CHECKING:
    from trace_platform.cli.api import Api

app = typer.Typer()

_TRACES_AT_ONCE = 2000
_SPANS_AT_ONCE = 50_000
_PAGE_TRACES = 10_000


class Format(StrEnum):
    """How exported traces are written."""

    json = "json"
    protobuf = "protobuf"


@app.command()
@with_selection
def export(
    filters: Filters,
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

    if ids and (start or end or limit or any(value is not None for value in filters.values())):
        raise typer.BadParameter("Give trace ids or a search, not both.")
    output = None if output == Path("-") else output
    if as_json and output is None:
        raise typer.BadParameter("--json reports on standard output, so it needs --output.")
    on_screen = output is None and sys.stdout.isatty()
    if on_screen and encoding is Format.protobuf:
        raise typer.BadParameter("Protobuf is not for a terminal; give --output.")
    search = {**filters, "start": start, "end": end, "match": match}
    named = _named_ids(ids or ())
    traces, spans, missing = 0, 0, list[str]()
    with session.api() as api, destination(output) as file:
        for step in named or _found_ids(api, search, limit):
            body = orjson.dumps({"trace_ids": step})
            headers = {"Content-Type": "application/json"}
            answer = orjson.loads(api.send("POST", "/v1/export", body=body, headers=headers).body)
            for request in answer["requests"]:
                if on_screen:
                    print_json(request)
                else:
                    file.write(_encoded(request, encoding))
            traces, spans = traces + answer["traces"], spans + answer["spans"]
            missing += answer["missing"]
    for trace_id in missing:
        complain(f"There is no trace {trace_id}.")
    if as_json:
        print_json({"traces": traces, "spans": spans, "missing": missing})
    else:
        complain(f"Exported {traces:,} traces with {spans:,} spans.")
    if not (ids or start or traces):
        complain("The search covered only the default window; --start goes further back.")
    raise typer.Exit(1 if missing else 0)


def _named_ids(ids: Sequence[str]) -> list[list[str]]:
    """Each id once, in steps that one request can export."""
    from trace_platform.spans.trace_ids import parse_trace_id

    wanted = [*dict.fromkeys(map(parse_trace_id, ids))]
    return [wanted[at : at + _TRACES_AT_ONCE] for at in range(0, len(wanted), _TRACES_AT_ONCE)]


def _found_ids(api: "Api", search: Filters, most: int | None) -> Iterator[list[str]]:
    """Every match, or the newest `most`, in steps that one request can export."""
    pages = api.pages("/v1/traces", {**search, "limit": min(most or _PAGE_TRACES, _PAGE_TRACES)})
    step, spans = list[str](), 0
    for trace in islice((each for page in pages for each in page.document["traces"]), most):
        step.append(trace["trace_id"])
        spans += trace["span_count"]
        if spans >= _SPANS_AT_ONCE or len(step) == _PAGE_TRACES:
            yield step
            step, spans = [], 0
    if step:
        yield step


def _encoded(request: dict[str, Any], encoding: Format) -> bytes:
    from trace_platform.ingest.formats import otlp_json
    from trace_platform.ingest.frames import framed

    if encoding is Format.protobuf:
        return framed(otlp_json.convert(request))
    return orjson.dumps(request) + b"\n"
