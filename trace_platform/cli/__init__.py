"""The `trace-platform` command."""

import importlib
import pkgutil
import sys

import typer

from trace_platform.cli import commands
from trace_platform.cli.output import complain
from trace_platform.errors import PlatformError


def build() -> typer.Typer:
    app = typer.Typer(
        help="A trace lakehouse. Settings come from TRACE_PLATFORM_* variables.",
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
