"""Median times as an SVG chart, on a logarithmic axis."""

import math
from collections.abc import Iterator
from xml.sax.saxutils import escape

from trace_platform.bench.report.tables import number
from trace_platform.bench.results import PRODUCT, Measurement, Report

_PANELS = {
    "lookup_warm": "One trace, given only its id",
    "dashboard_all": "Dashboard over all services",
    "dashboard_service": "Dashboard of one service",
    "search/rare": "Search for a rare attribute value",
    "search/common": "Search for a common attribute value",
}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 820, 300, 730, 74, 21
# The chart paints its own ground: a page's theme need not be the system's, which is all it can see.
_STYLE = """
text { font: 12.5px system-ui, sans-serif; fill: #1f2328 }
.ground { fill: #fff } .grid { stroke: #d8dee4 } .soft { fill: #59636e }
.floor { stroke: #59636e; stroke-dasharray: 4 3 } .peer { fill: #818b98 } .ours { fill: #0969da }
.strong { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .ground { fill: #0d1117 } .grid { stroke: #30363d } .soft { fill: #9198a1 }
  .floor { stroke: #9198a1 } .ours { fill: #58a6ff }
}
"""


def chart(report: Report) -> str:
    panels = _panels(report)
    millis = [max(row.p50_ms, 0.1) for rows in panels.values() for row in (*rows, report.floor)]
    low = math.floor(math.log10(min(millis)))
    high = max(low + 1, math.ceil(math.log10(max(millis))))

    def x(value: float) -> float:
        share = (math.log10(max(value, 0.1)) - low) / (high - low)
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    marks, y = list[str](), _TOP
    for title, rows in panels.items():
        marks.append(_text(16, y := y + _ROW, title, "strong"))
        for row in rows:
            marks += _dot(row, x(row.p50_ms), y := y + _ROW)
        y += _ROW // 2
    axis = []
    for power in range(low, high + 1):
        label = f"{10.0**power:g} ms" if power < 3 else f"{10 ** (power - 3):,} s"
        axis += [
            _rule(x(10**power), y, "grid"),
            _text(x(10**power), y + 16, label, "soft", "middle"),
        ]
    floor, setting = report.floor.p50_ms, report.setting
    axis.append(_rule(x(floor), y, "floor"))
    axis.append(_text(x(floor), _TOP - 6, f"one GET: {number(floor)} ms", "soft", "middle"))
    title = "Median time to answer; further left is faster"
    spans = f"{report.lake['spans']:,.0f} spans, " if report.lake else ""
    subtitle = f"{spans}{setting.latency_ms:g} ms added to each store request, {setting.cpus} cores"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 30}" '
            f'width="{_WIDTH}" role="img"><title>{title}</title><style>{_STYLE}</style>',
            '<rect class="ground" width="100%" height="100%" rx="6"/>',
            _text(16, 24, title, "strong"),
            _text(16, 42, subtitle, "soft"),
            *axis,
            *marks,
            "</svg>\n",
        ]
    )


def _panels(report: Report) -> dict[str, list[Measurement]]:
    """The scenarios that peers ran too; without peers, all of ours."""
    rows = sorted((*report.scenarios, *report.peers), key=lambda row: row.p50_ms)
    panels = {title: [row for row in rows if row.name == name] for name, title in _PANELS.items()}
    return {title: some for title, some in panels.items() if len(some) > 1} or {
        PRODUCT: list(report.scenarios)
    }


def _dot(row: Measurement, x: float, y: int) -> Iterator[str]:
    ours = row.subject == PRODUCT
    label = f"{PRODUCT}, {row.name}" if ours else f"{row.subject}, {row.layout}"
    yield _text(28, y, label, "strong" if ours else "")
    yield f'<circle class="{"ours" if ours else "peer"}" cx="{x}" cy="{y - 4}" r="5"/>'
    time = f"{number(row.p50_ms)} ms" if row.p50_ms < 1000 else f"{number(row.p50_ms / 1000)} s"
    yield _text(x + 10, y, f"over {time}" if row.cut_off else time, "strong" if ours else "")


def _rule(x: float, bottom: int, kind: str) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{_TOP}" y2="{bottom}"/>'


def _text(x: float, y: int, text: str, kind: str, anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x:g}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
