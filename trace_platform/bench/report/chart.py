"""Median times as an SVG chart, on a logarithmic axis."""

import io

import matplotlib
from matplotlib.figure import Figure

from trace_platform.bench.report.tables import number
from trace_platform.bench.results import PRODUCT, Measurement, Report

_PANELS = {
    "lookup_warm": "One trace, given only its id",
    "dashboard_all": "Dashboard over all services",
    "dashboard_service": "Dashboard of one service",
    "search/rare": "Search for a rare attribute value",
    "search/common": "Search for a common attribute value",
}
_OURS, _PEER, _GRID = "#0969da", "#59636e", "#d8dee4"


def chart(report: Report) -> str:
    """Text stays text in the file, and the same report gives the same bytes."""
    output = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": PRODUCT, "font.size": 9}):
        _draw(report).savefig(output, format="svg", metadata={"Date": None, "Creator": None})
    return output.getvalue()


def _draw(report: Report) -> Figure:
    panels, floor, setting = _panels(report), report.floor.p50_ms, report.setting
    heights = [len(rows) for rows in panels.values()]
    figure = Figure((8.5, 1 + 0.22 * sum(heights) + 0.35 * len(panels)), layout="constrained")
    spans = f"{report.lake['spans']:,.0f} spans, " if report.lake else ""
    figure.suptitle(
        "Median time to answer; further left is faster\n"
        f"{spans}{setting.latency_ms:g} ms added to each store request, {setting.cpus} cores. "
        f"The dashed line is one GET: {number(floor)} ms"
    )
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for [axes], (title, rows) in zip(grid, panels.items(), strict=True):
        axes.set(xscale="log", xmargin=0.15, ylim=(len(rows) - 0.5, -0.5), frame_on=False)
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
        axes.set_yticks(range(len(rows)), [_label(row) for row in rows])
        axes.xaxis.set_major_formatter(lambda millis, _: _time(millis))
        axes.tick_params(which="both", length=0)
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(axis="x", color=_GRID)
        axes.axvline(floor, color=_PEER, linestyle="--", linewidth=1)
        for place, row in enumerate(rows):
            color, point = _OURS if row.subject == PRODUCT else _PEER, (row.p50_ms, place)
            axes.plot(*point, "o", color=color)
            time = f"over {_time(row.p50_ms)}" if row.cut_off else _time(row.p50_ms)
            axes.annotate(time, point, (7, -3), textcoords="offset points", color=color)
    return figure


def _panels(report: Report) -> dict[str, list[Measurement]]:
    """The scenarios that peers ran too; without peers, all of ours."""
    rows = sorted((*report.scenarios, *report.peers), key=lambda row: row.p50_ms)
    panels = {title: [row for row in rows if row.name == name] for name, title in _PANELS.items()}
    return {title: some for title, some in panels.items() if len(some) > 1} or {
        PRODUCT: list(report.scenarios)
    }


def _label(row: Measurement) -> str:
    return f"{row.subject}, {row.layout or row.name}"


def _time(millis: float) -> str:
    return f"{number(millis)} ms" if millis < 1000 else f"{number(millis / 1000)} s"
