from typing import Annotated

import typer

from trace_platform.cli import session

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="For OTLP/HTTP, queries and pages.")] = 4318,
    grpc_port: Annotated[int, typer.Option(help="For OTLP/gRPC; 0 picks a free port.")] = 4317,
) -> None:
    """Run one server: ingest, queries and pages."""
    from trace_platform.server.serve import serve as run

    run(session.settings(), host, port)
