from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag

app = typer.Typer()


@app.command()
def trace(
    trace_id: Annotated[str, typer.Argument(metavar="ID", help="Hex, or as a log shows it.")],
    deep: Annotated[
        bool, typer.Option("--deep", help="Also look for spans older than BOUNDS_RETENTION.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show one trace as a waterfall, or as OTLP/JSON."""
    from trace_platform.cli.waterfall import print_waterfall
    from trace_platform.client.arguments import segment

    found = session.ask(f"/v1/traces/{segment(trace_id)}", {"deep": deep}, as_json=as_json)
    if not as_json:
        print_waterfall(found)
