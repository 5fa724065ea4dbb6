"""What a command needs before it can work."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from trace_platform.cli.output import print_json, print_table

if TYPE_CHECKING:
    from trace_platform.query.model import Answer, Query
    from trace_platform.runtime import Platform
    from trace_platform.settings import Settings


def settings() -> "Settings":
    """The environment's settings, with logging set up as they say."""
    from trace_platform.settings import load_settings, warn_of_unknown_variables
    from trace_platform.telemetry.logs import configure_logs

    loaded = load_settings()
    configure_logs(loaded.log_format, loaded.log_level)
    warn_of_unknown_variables()
    return loaded


def platform(*, writes: bool = False) -> AbstractContextManager["Platform"]:
    from trace_platform.runtime import open_platform

    return open_platform(settings(), writes=writes)


def show(
    query: "Query", rows: str = "rows", *, as_json: bool, columns: Sequence[str] | None = None
) -> "Answer":
    """Run a query and print its answer: as the HTTP API gives it, or as a table."""
    from trace_platform.query.render import document, json_rows

    with platform() as opened:
        answer = opened.engine.run(query)
    if as_json:
        print_json(document(answer, rows))
    else:
        print_table(json_rows(answer.rows), columns)
    return answer
