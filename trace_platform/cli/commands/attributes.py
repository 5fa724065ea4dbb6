from typing import Annotated, Literal

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain
from trace_platform.cli.selection import End, Filters, Start, with_selection

app = typer.Typer()


@app.command()
@with_selection
def values(
    filters: Filters,
    key: Annotated[str, typer.Argument(metavar="KEY", help="Like http.route.")],
    scope: Annotated[
        Literal["span", "resource", "scope", "event", "link"] | None,
        typer.Option(help="Whose attribute; by default the span's, or else its resource's."),
    ] = None,
    prefix: Annotated[str, typer.Option(help="Only values that start with this.")] = "",
    start: Start = None,
    end: End = None,
    limit: Annotated[int, typer.Option(help="How many values.")] = 100,
    as_json: JsonFlag = False,
) -> None:
    """Show an attribute's values, commonest first."""
    options = {**filters, "key": key, "scope": scope, "prefix": prefix}
    options |= {"start": start, "end": end, "limit": limit}
    answer = session.show("/v1/attribute-values", options, "values", as_json=as_json)
    if not as_json and answer["sampled"]:
        complain("Of the spans that are not yet indexed, only the newest were counted.")
    if not as_json and answer["truncated"]:
        complain("There are more values; --limit shows more.")


@app.command()
@with_selection
def differences(
    filters: Filters,
    select: Annotated[
        str, typer.Option(help="The spans to compare with the rest, like '@duration > 2s'.")
    ] = "@status = error",
    start: Start = None,
    end: End = None,
    limit: Annotated[int, typer.Option(help="How many values.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show the attribute values that set failed spans, or any others, apart from the rest."""
    options = {**filters, "select": select, "start": start, "end": end, "limit": limit}
    answer = session.show("/v1/stats/differences", options, "differences", as_json=as_json)
    if not as_json:
        complain(
            f"Compared {answer['selected']:,} selected spans with {answer['others']:,} others."
        )
