"""The options that search and statistics share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from trace_platform.cli.output import complain

Start = Annotated[str | None, typer.Option(help="RFC 3339, a date, or like now-1h; inclusive.")]
End = Annotated[str | None, typer.Option(help="Exclusive; now by default.")]
Percentiles = Annotated[list[float] | None, typer.Option(help="Repeat it; by default 50, 95, 99.")]
AllowStale = Annotated[
    bool, typer.Option("--allow-stale", help="If too much is not yet derived, use what is.")
]


Filters = Mapping[str, object]
"""The values of the filter options, under the names that the API gives them."""


class MatchChoice(StrEnum):
    """Where the conditions of a search must hold."""

    trace = "trace"
    span = "span"


MatchOption = Annotated[
    MatchChoice, typer.Option(help="Conditions hold anywhere in the trace, or all on one span.")
]

_LISTS = {
    "service": "A service's name. Repeat any filter to allow several values.",
    "namespace": "A service's namespace.",
    "version": "A service's version.",
    "instance": "A service's instance id.",
    "environment": "A deployment environment.",
    "operation": "A span's name.",
    "kind": "internal, server, client, producer or consumer.",
    "status": "unset, ok or error.",
    "entity": "The id of a watched model or agent.",
    "where": "Like 'http.status_code >= 500 AND NOT user ~ \"bot\"'.",
}
_OPTIONS: dict[str, tuple[Any, str]] = {
    **{name: (list[str] | None, text) for name, text in _LISTS.items()},
    "errors": (bool | None, "Only with errors, or only without."),
    "min_duration": (str | None, "Like 250ms; inclusive."),
    "max_duration": (str | None, "Like 2s; inclusive."),
}


def with_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the filter options, in place of its `filters` argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        filters = {name: arguments.pop(name) for name in _OPTIONS}
        command(filters=filters, **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "filters"]
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind, typer.Option(help=text, rich_help_panel="Filters")],
        )
        for name, (kind, text) in _OPTIONS.items()
    ]
    vars(run)["__signature__"] = inspect.Signature([*own, *options])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *options]}
    return run


def remark(metadata: Any, rows: int) -> None:
    """What a table of rows does not show."""
    if not rows and "start" in metadata:
        complain(
            f"Searched from {metadata['start']} to {metadata['end']}; --start goes further back."
        )
    if metadata.get("stale"):
        complain(f"This is complete only until {metadata['complete_until']}.")
    if unlinked := metadata.get("unlinked_spans"):
        complain(f"This is partial: {unlinked:,} spans of very large traces were not fully linked.")
    if late := metadata.get("late_spans"):
        complain(
            f"This is partial: from {late[0]['start']} to {late[-1]['end']}, spans that were sent "
            "after retention ran are not counted."
        )
    for trace_id, start in metadata.get("root_start_times", {}).items():
        complain(f"Trace {trace_id} has a span from before its root, which starts at {start}.")
    if following := metadata.get("next_cursor"):
        complain(f"For more, add --cursor {following}")
