"""The `trace-platform` command."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from trace_platform.cli import commands
from trace_platform.cli.output import complain, say
from trace_platform.errors import PlatformError


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"trace-platform {version('trace-platform')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A trace lakehouse. Settings come from TRACE_PLATFORM_* variables.

    With TRACE_PLATFORM_URL set, commands use that server, and send it TRACE_PLATFORM_TOKEN.
    """


def build() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        app.add_typer(importlib.import_module(module.name).app)
    return app


def main() -> None:
    try:
        build()(prog_name="trace-platform")
    except PlatformError as error:
        complain(f"Error: {error}")
        sys.exit(1)
