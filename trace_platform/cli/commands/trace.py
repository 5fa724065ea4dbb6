from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json

app = typer.Typer()


@app.command()
def trace(
    trace_id: Annotated[str, typer.Argument(metavar="ID", help="Hex, or as a log shows it.")],
    deep: Annotated[
        bool, typer.Option("--deep", help="Also search past the bounds' horizon.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show one trace as a waterfall, or as OTLP/JSON."""
    from trace_platform.cli.waterfall import print_waterfall
    from trace_platform.query.traces.lookup import find_trace

    with session.platform() as platform:
        found = find_trace(platform.lake.catalog, platform.lake.spans, trace_id, deep=deep)
    if as_json:
        print_json(found.to_otlp())
    else:
        print_waterfall(found)
