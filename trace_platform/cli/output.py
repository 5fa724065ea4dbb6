"""Writing to the terminal. Users' text is never markup, and its escape codes do nothing."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trace_platform import times

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNESCAPED_BY_JSON = re.compile("[\x7f-\x9f\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width)


def plain(text: object) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(text: str) -> None:
    print("\n".join(map(plain, text.split("\n"))), flush=True)


def complain(text: str) -> None:
    print("\n".join(map(plain, text.split("\n"))), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    from trace_platform.query.render import json_bytes

    print_json_text(json_bytes(document).decode())


def print_json_text(text: str) -> None:
    """On one line, or indented on a terminal."""
    if sys.stdout.isatty():
        with suppress(RecursionError):
            text = write_exact(read_exact(text), indent=2)
    print(_UNESCAPED_BY_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def read_exact(text: str | bytes) -> Any:
    """JSON, with each number kept as it was written, for `write_exact`."""
    import simplejson

    return simplejson.loads(text, parse_float=simplejson.RawJSON, parse_int=simplejson.RawJSON)


def write_exact(document: object, indent: int | None = None) -> str:
    import simplejson

    separators = (",", ": " if indent else ":")
    return simplejson.dumps(document, ensure_ascii=False, indent=indent, separators=separators)


def print_table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Columns named `…_ns` are shown as durations."""
    rows = list(rows)
    if not rows:
        say("No rows.")
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    names = columns or list(rows[0])
    for name in names:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        heading = Text(plain(name.removesuffix("_ns") if numeric else name))
        table.add_column(
            heading,
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=name == "trace_id",
        )
    for row in rows:
        table.add_row(*(Text(_cell(name, row[name])) for name in names))
    console().print(table)


def duration(nanos: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(nanos) >= size:
            return f"{nanos / size:,.2f} {unit}"
    return f"{nanos:.0f} ns"


def _cell(name: str, value: object) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return times.rfc3339(value)
    if name.endswith("_ns") and isinstance(value, int | float):
        return duration(value)
    return "" if value is None else plain(value)
