from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, complain, print_json, say
from trace_platform.cli.selection import Start, with_selection

if TYPE_CHECKING:
    from trace_platform.query.selection import Selection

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
    from trace_platform.datasets.tabular import ReadOptions
    from trace_platform.evaluation.scenarios import saving as stored
    from trace_platform.evaluation.scenarios.records import read_scenarios

    limit = session.settings().max_request_size
    options = ReadOptions(
        delimiter=delimiter,
        encoding=encoding,
        date_order=date_order,
        epoch_unit=epoch_unit,
        timezone=timezone,
        truncate_nanoseconds=True,
        max_bytes=limit,
    )
    read = read_scenarios(read_input(file, limit), options, id_field)
    with session.platform(writes=True) as platform:
        done = stored.save(platform.lake.catalog, platform.lake.scanner, collection, read)
    if as_json:
        print_json(asdict(done))
        return
    say(f"Saved {done.saved:,} scenarios to {collection}; {done.replaced:,} replaced older ones.")
    if done.repeated:
        say(f"Left out {done.repeated:,} whose id comes again later in the file.")


@scenarios.command("from-traces")
@with_selection
def from_traces(
    selection: "Selection",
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
    from trace_platform.errors import NotFoundError
    from trace_platform.evaluation.scenarios import saving as stored
    from trace_platform.evaluation.scenarios.from_traces import scenarios_of
    from trace_platform.evaluation.scores.search import with_scores
    from trace_platform.query.search.choice import search_for

    search = search_for(q, 0, "newest", by_span_time=False)(
        selection=selection, trace_ids=tuple(trace_id or ()), start=start, end=end, limit=limit
    )
    with session.platform(writes=True) as platform:
        found = platform.engine.run(with_scores(search, score or ()))
        ids, window = found.rows["trace_id"].to_pylist(), found.metadata
        if not (made := scenarios_of(platform.engine, ids)):
            raise NotFoundError(
                f"There is nothing to save: of the {len(ids):,} traces that match from "
                f"{window['start']} to {window['end']}, none has a GenAI call with its input."
            )
        done = stored.save(platform.lake.catalog, platform.lake.scanner, collection, made)
    skipped, truncated = len(ids) - len(made), bool(found.metadata["next_cursor"])
    if as_json:
        print_json(asdict(done) | {"skipped": skipped, "truncated": truncated})
        return
    say(f"Saved {done.saved:,} scenarios to {collection}; {done.replaced:,} replaced older ones.")
    if skipped:
        complain(f"Left out {skipped:,} traces that have no GenAI call with its input.")
    if truncated:
        complain(f"More than {limit:,} traces match; --limit takes more.")


@scenarios.command()
def load(
    collection: Collection, start: Start = None, end: End = None, as_json: JsonFlag = False
) -> None:
    """Print a whole collection as JSON Lines, which `save` reads."""
    from trace_platform.evaluation.scenarios.queries import Scenarios
    from trace_platform.query.render import json_rows

    rows, cursor = [], None
    with session.platform() as platform:
        while True:
            query = Scenarios(collection=collection, start=start, end=end, cursor=cursor)
            answer = platform.engine.run(query)
            rows += json_rows(answer.rows)
            if not (cursor := answer.metadata["next_cursor"]):
                break
    for document in [{"scenarios": rows}] if as_json else rows:
        print_json(document)


@scenarios.command("list")
def list_(start: Start = None, end: End = None, as_json: JsonFlag = False) -> None:
    """Show every collection."""
    from trace_platform.evaluation.scenarios.queries import Collections

    session.show(Collections(start=start, end=end), "collections", as_json=as_json)


@scenarios.command()
def delete(
    collection: Collection,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete a collection, or some of its scenarios."""
    from trace_platform.evaluation.scenarios import saving as stored

    with session.platform(writes=True) as platform:
        deleted = stored.delete(platform.lake.catalog, platform.lake.scanner, collection, ids or ())
    if as_json:
        print_json({"deleted": deleted})
    else:
        say(f"Deleted {deleted:,} scenarios from {collection}.")
