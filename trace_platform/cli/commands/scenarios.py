from typing import Annotated, Any, Literal

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import (
    JsonFlag,
    complain,
    print_json_text,
    read_exact,
    say,
    write_exact,
)
from trace_platform.cli.selection import Filters, Start, with_selection

app = typer.Typer()
scenarios = typer.Typer(help="Collections of evaluation scenarios.", no_args_is_help=True)
app.add_typer(scenarios, name="scenarios")

Collection = Annotated[str, typer.Argument(metavar="COLLECTION")]
End = Annotated[str | None, typer.Option(help="Exclusive.")]


@scenarios.command()
def save(
    collection: Collection,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="JSON, JSON Lines or CSV; - for stdin.")
    ],
    id_field: Annotated[str | None, typer.Option(help="The field that holds each id.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="The CSV separator.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For a created_at like 03/04/2025.")
    ] = None,
    epoch_unit: Annotated[
        Literal["s", "ms", "us", "ns", "excel"] | None,
        typer.Option(help="For a created_at that is a number."),
    ] = None,
    timezone: Annotated[str, typer.Option(help="For a created_at with no offset.")] = "UTC",
    as_json: JsonFlag = False,
) -> None:
    """Save every scenario of a file, or none. Each replaces any that has its id."""
    options = {
        "id_field": id_field,
        "delimiter": delimiter,
        "encoding": encoding,
        "date_order": date_order,
        "epoch_unit": epoch_unit,
        "timezone": timezone,
    }
    path, body = _path(collection), read_input(file)
    done = session.change("PUT", path, options, body=body, as_json=as_json)
    if not as_json:
        _say_saved(done)
        if done["repeated"]:
            say(f"Left out {done['repeated']:,} whose id comes again later in the file.")


@scenarios.command("from-traces")
@with_selection
def from_traces(
    filters: Filters,
    collection: Collection,
    q: Annotated[str, typer.Option("--query", "-q", help="TraceQL, as for `search`.")] = "",
    score: Annotated[list[str] | None, typer.Option(help="Like 'quality<0.5'.")] = None,
    trace_id: Annotated[list[str] | None, typer.Option(help="Only these traces.")] = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, typer.Option(help="The newest traces, up to 10,000.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """Save a scenario of each trace that a search finds: its first input and its last output."""
    search = {"q": q, "score": score, "trace_id": trace_id, "start": start, "end": end}
    options = {**filters, **search, "limit": limit}
    done = session.change("POST", f"{_path(collection)}/from-traces", options, as_json=as_json)
    if as_json:
        return
    _say_saved(done)
    if done["skipped"]:
        complain(f"Left out {done['skipped']:,} traces that have no GenAI call with its input.")
    if done["truncated"]:
        complain(f"More than {limit:,} traces match; --limit takes more.")


@scenarios.command()
def load(
    collection: Collection, start: Start = None, end: End = None, as_json: JsonFlag = False
) -> None:
    """Print a whole collection as JSON Lines, which `save` reads."""
    with session.api() as api:
        pages = api.pages(_path(collection), {"start": start, "end": end})
        rows = [row for page in pages for row in read_exact(page.body)["scenarios"]]
    for document in [{"scenarios": rows}] if as_json else rows:
        print_json_text(write_exact(document))


@scenarios.command("list")
def list_(start: Start = None, end: End = None, as_json: JsonFlag = False) -> None:
    """Show every collection."""
    session.show("/v1/eval-scenarios", {"start": start, "end": end}, "collections", as_json=as_json)


@scenarios.command()
def delete(
    collection: Collection,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete a collection, or some of its scenarios."""
    done = session.change("DELETE", _path(collection), {"scenario_id": ids}, as_json=as_json)
    if not as_json:
        say(f"Deleted {done['deleted']:,} scenarios from {collection}.")


def _path(collection: str) -> str:
    from trace_platform.client.arguments import name_segment

    return f"/v1/eval-scenarios/{name_segment(collection)}"


def _say_saved(done: dict[str, Any]) -> None:
    saved, replaced = done["saved"], done["replaced"]
    say(f"Saved {saved:,} scenarios to {done['collection']}; {replaced:,} replaced older ones.")
