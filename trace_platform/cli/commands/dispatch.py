import json
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, complain, say
from trace_platform.cli.selection import AllowStale, Start

app = typer.Typer()
dispatch = typer.Typer(help="Traces that await evaluation.", no_args_is_help=True)
app.add_typer(dispatch, name="dispatch")


@dispatch.command()
def pending(
    entity: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    start: Start = None,
    limit: int = 100,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """List the quiet traces that have not been acknowledged, oldest first."""
    options = {
        "entity": entity,
        "start": start,
        "limit": limit,
        "cursor": cursor,
        "allow_stale": allow_stale,
    }
    columns = ("entity_id", "trace_id", "span_count", "start_time", "end_time")
    answer = session.show("/v1/dispatch/pending", options, "pairs", columns, as_json=as_json)
    if not as_json and (why := answer.get("why_empty")):
        complain(why)


@dispatch.command()
def ack(
    trace_ids: Annotated[list[str] | None, typer.Argument(metavar="[TRACE_ID]...")] = None,
    entity: Annotated[str | None, typer.Option(help="The entity of those traces.")] = None,
    file: Annotated[
        str | None, typer.Option(help="Instead, what `pending --json` printed; - for stdin.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Acknowledge traces. Exits 1 if one is unknown, or does not belong to the entity."""
    if file and not (entity or trace_ids):
        body = read_input(file)
    elif entity and trace_ids and not file:
        pairs = [{"entity_id": entity, "trace_id": trace_id} for trace_id in trace_ids]
        body = json.dumps({"pairs": pairs}).encode()
    else:
        raise typer.BadParameter("Give either trace ids with --entity, or --file.")
    receipt = session.change("POST", "/v1/dispatch/ack", body=body, as_json=as_json)
    if not as_json:
        new, old = receipt["acknowledged"], receipt["already_acknowledged"]
        say(f"Acknowledged {new:,}; {old:,} already were.")
        for pair in receipt["grown"]:
            complain(f"{pair['trace_id']} has grown, and will be delivered again.")
        for pair in receipt["unknown"]:
            complain(f"{pair['trace_id']} is not a trace of {pair['entity_id']}.")
    raise typer.Exit(1 if receipt["unknown"] else 0)


@dispatch.command()
def entities(
    trace_id: Annotated[str, typer.Argument(metavar="TRACE_ID")],
    entity: Annotated[str | None, typer.Option(help="Exit 1 unless it belongs to this.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the entities that a trace belongs to, and where it stands with each."""
    from trace_platform.client.arguments import segment

    if entity == "":
        raise typer.BadParameter("It is empty.", param_hint="--entity")
    path = f"/v1/dispatch/traces/{segment(trace_id)}"
    answer = session.show(path, {"entity": entity}, "entities", as_json=as_json)
    raise typer.Exit(0 if answer.get("belongs", True) else 1)
