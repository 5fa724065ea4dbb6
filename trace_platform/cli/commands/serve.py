from typing import Annotated

import typer

from trace_platform.cli import session

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For OTLP/HTTP, Zipkin, queries and pages.")
    ] = 4318,
    grpc_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="For OTLP/gRPC; 0 picks a free port.",
            show_default="4317, if it is free",
        ),
    ] = None,
    workers: Annotated[
        str, typer.Option(help="Processes to serve with, or auto for one for each usable core.")
    ] = "1",
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Listen beyond loopback with no tokens.")
    ] = False,
) -> None:
    """Run one server: ingest, queries and pages."""
    from trace_platform.server.workers import serve_with_workers, worker_count

    count = worker_count(workers)
    settings = session.settings()
    if allow_anonymous:
        settings = settings.model_copy(update={"allow_anonymous": True})
    if count > 1:
        serve_with_workers(settings, host, port, grpc_port, count)
    else:
        from trace_platform.server.serve import serve as run

        run(settings, host, port, grpc_port)
