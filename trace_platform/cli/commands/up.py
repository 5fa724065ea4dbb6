from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.output import say

app = typer.Typer()


@app.command()
def up(
    demo: Annotated[
        bool, typer.Option("--demo", help="Generate traffic, in a home of its own.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For OTLP/HTTP, queries and pages.")
    ] = 4318,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/gRPC.")] = 4317,
    dagster_port: Annotated[int, typer.Option(min=0, max=65535, help="For Dagster's UI.")] = 3000,
) -> None:
    """Run Postgres, the server and Dagster on 127.0.0.1 until Ctrl-C. Port 0 picks a free one."""
    from trace_platform.local.session import run_until_stopped
    from trace_platform.local.stack import Ports

    session.settings()
    run_until_stopped(Ports(port, grpc_port, dagster_port), demo=demo, say=say)
