import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform import times
from trace_platform.bench.scales import SCALES
from trace_platform.cli.output import JsonFlag, complain, console, plain, print_json, say
from trace_platform.errors import InvalidInputError

if TYPE_CHECKING:
    from trace_platform.bench.report.tables import Sheet

app = typer.Typer()


class ScaleName(StrEnum):
    """The sizes of lake that the benchmark can build."""

    SMOKE = "smoke"
    STANDARD = "standard"
    LARGE = "large"
    DENSE = "dense"


@app.command()
def bench(
    scale: Annotated[ScaleName, typer.Option(help="How much data.")] = ScaleName.SMOKE,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Run these scenarios; by default, all."),
    ] = None,
    peers: Annotated[bool, typer.Option(help="Measure other engines too.")] = True,
    only_peers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...", help="Of clickhouse, deltalake, mergetree, polars and tempo."
        ),
    ] = None,
    latency: Annotated[float, typer.Option(help="Milliseconds added to each request.")] = 30,
    replay: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Multiply this recording of traces.")
    ] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the prepared lake here, or reuse it.")
    ] = None,
    tempo: Annotated[
        Path | None, typer.Option(metavar="BINARY", help="Measure this Grafana Tempo too.")
    ] = None,
    spans: Annotated[int | None, typer.Option(help="In place of the scale's count.")] = None,
    duration: Annotated[
        str | None, typer.Option(help="In place of the scale's, like 10m or 2d.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the data.")] = 0,
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting for the measured servers."),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="OLD.json", help="Show changes since that run.")
    ] = None,
    show: Annotated[
        Path | None, typer.Option(metavar="RUN.json", help="Show that run, and measure nothing.")
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Also draw a chart.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown tables.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure a scratch lake beside other engines. Exits 1 on a wrong answer."""
    from trace_platform.bench.options import Options
    from trace_platform.bench.report import comparison, tables
    from trace_platform.bench.run import run
    from trace_platform.bench.targets import judge_growth

    if markdown and as_json:
        raise typer.BadParameter("Choose --json or --markdown.")
    if chart and (chart.is_dir() or not chart.parent.is_dir()):
        raise InvalidInputError(f"The chart cannot be written to {chart}.")
    if chart and not find_spec("matplotlib"):
        raise InvalidInputError("--chart needs matplotlib: install this project's `bench` extra.")
    options = Options(
        scale=SCALES[scale].resized(
            spans=spans, duration=None if duration is None else times.parse_duration(duration)
        ),
        scenarios=_names(only),
        peers=peers,
        only_peers=[name.lower() for name in _names(only_peers)],
        latency_ms=latency,
        seed=seed,
        replay=replay,
        keep=keep,
        tempo=tempo,
        settings=dict(map(_assignment, setting or ())),
    )
    earlier = comparison.load(compare) if compare else None
    if show:
        report = comparison.load(show)
    else:
        # Unwinding stops the scratch Postgres and deletes the scratch folder.
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
        # A line for each step: an animation would take CPU from what is being measured.
        began = time.monotonic()
        report = run(options, lambda step: complain(f"{time.monotonic() - began:5.0f} s  {step}"))

    changes = comparison.differences(report, earlier) if earlier else []
    if earlier:
        targets = [*dict.fromkeys([*report.targets, *judge_growth(report, earlier)])]
        notes = [*report.notes, *comparison.mismatches(report, earlier)]
        report = replace(report, targets=targets, notes=notes)
    sheets = [*tables.sheets(report), *([comparison.sheet(changes)] if changes else [])]
    if as_json:
        compared = {"comparison": [asdict(change) for change in changes]} if earlier else {}
        print_json(comparison.to_document(report) | compared)
    elif markdown:
        say(tables.markdown(tables.preamble(report), sheets))
    else:
        _print(tables.preamble(report), sheets)
    if chart:
        from trace_platform.bench.report.chart import chart as draw

        try:
            chart.write_text(draw(report), encoding="utf-8")
        except OSError as error:
            raise InvalidInputError(f"{chart} cannot be written: {error.strerror}.") from error


def _names(lists: Sequence[str] | None) -> list[str]:
    return [name.strip() for names in lists or () for name in names.split(",")]


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"--set takes NAME=VALUE, not {plain(text)}.")
    return name.lower().removeprefix("trace_platform_"), value


def _print(lines: Sequence[str], sheets: Sequence["Sheet"]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    say("\n".join(lines))
    for sheet in sheets:
        say(f"\n{sheet.title}")
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(sheet.rows[0]):
            table.add_column(
                name, justify="left" if index < sheet.words else "right", overflow="fold"
            )
        for row in sheet.rows:
            style = "red" if row.get("Verdict") == "missed" else None
            table.add_row(*(Text(plain(cell)) for cell in row.values()), style=style)
        console().print(table)
