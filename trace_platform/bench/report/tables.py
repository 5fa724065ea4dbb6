"""A report as tables of text, for the terminal and for the docs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trace_platform.bench.results import Measurement, Report, Verdict
from trace_platform.tables.trace_spans import TRACE_SPANS

TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Sheet:
    """One table of a report, ready to print in a terminal or as Markdown."""

    title: str
    rows: Sequence[Mapping[str, str]]
    words: int = 1
    """How many leading columns hold words. The rest hold figures."""


def sheets(report: Report) -> list[Sheet]:
    every = [
        Sheet("Scenarios", [_scenario(row) for row in (report.floor, *report.scenarios)]),
        Sheet("Peers", [_peer(row, report) for row in _by_scenario(report)], words=3),
        Sheet("Other figures", list(_figures(report)), words=2),
        Sheet("Targets", [_verdict(verdict) for verdict in report.targets]),
    ]
    return [sheet for sheet in every if sheet.rows]


def preamble(report: Report) -> list[str]:
    setting = report.setting
    data = f"a replay of {setting.replay}" if setting.replay else "generated traces"
    if report.lake:
        data += f", {report.lake['spans']:,.0f} spans over {setting.scale.shape.length}"
    versions = ", ".join(f"{name} {version}" for name, version in setting.versions.items())
    settings = ", ".join(f"{name}={value}" for name, value in setting.server_settings.items())
    return [
        f"Scale `{setting.scale.name}`: {data}, seed {setting.seed}. The store is {setting.store} "
        f"with {setting.latency_ms:g} ms added. The run took {report.seconds:,.0f} s.",
        f"{setting.cpus} cores of {setting.hardware}; {versions}.",
        *([f"Server settings: {settings}."] if settings else []),
        *report.notes,
    ]


def markdown(lines: Sequence[str], tables: Sequence[Sheet]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts = [_escaped(text) for text in lines]
    for sheet in tables:
        names = list(sheet.rows[0])
        rule = ["---" if index < sheet.words else "---:" for index in range(len(names))]
        body = [line([_escaped(row[name]) for name in names]) for row in sheet.rows]
        parts += [f"### {sheet.title}", "\n".join([line(names), line(rule), *body])]
    return "\n\n".join(parts)


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 3):.3g}"


def size(count: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{number(count / factor)} {unit}"
    return f"{count:.0f} B"


def _escaped(text: str) -> str:
    for special in "\\|<[":
        text = text.replace(special, f"\\{special}")
    return " ".join(text.split())


def _costs(row: Measurement) -> dict[str, str]:
    over = ">" if row.cut_off else ""
    kinds = row.requests_by_kind
    mix = ", ".join(f"{number(count)} {kind}" for kind, count in kinds.items())
    return {
        "n": f"{row.samples:,}",
        "p50 ms": over + number(row.p50_ms),
        "p95 ms": over + number(row.p95_ms),
        "p99 ms": over + number(row.p99_ms),
        "Requests": mix or "0",
        "Trips": "" if row.round_trips is None else str(row.round_trips),
        "Bytes": size(row.bytes),
        "Peak memory": size(row.peak_memory_bytes) if row.peak_memory_bytes else "",
    }


def _scenario(row: Measurement) -> dict[str, str]:
    spans = row.tables.get(TRACE_SPANS.name)
    rates = ", ".join(f"{cache} {rate:.0%}" for cache, rate in row.cache_hit_rates.items())
    return {
        "Scenario": row.name,
        **_costs(row),
        "Cache hits": rates,
        "Files": f"{spans.files:,}" if spans else "",
        "Version/epoch": f"{spans.version}/{spans.epoch}" if spans else "",
    }


def _by_scenario(report: Report) -> list[Measurement]:
    """The time of storing compares with nothing of ours, so those rows give only their figures."""
    rows = [row for row in report.peers if row.name not in ("ingest", "questions/storing")]
    order = list(dict.fromkeys(row.name for row in rows))
    return sorted(rows, key=lambda row: (order.index(row.name), row.p50_ms))


def _peer(row: Measurement, report: Report) -> dict[str, str]:
    ours = report.scenario(row.name)
    ratio = f"{'>' * row.cut_off}{number(row.p50_ms / ours.p50_ms)} {TIMES}" if ours else ""
    names = {"Scenario": row.name, "Peer": row.subject, "Layout": row.layout or ""}
    return {**names, "Against ours": ratio, **_costs(row)}


def _figures(report: Report) -> Iterator[dict[str, str]]:
    groups = [("prepared lake", report.lake)]
    for row in (*report.scenarios, *report.peers):
        aside = row.subject if row.layout else row.note
        groups.append((f"{row.name} ({aside})" if aside else row.name, row.figures))
    for owner, figures in groups:
        for name, value in figures.items():
            text = size(value) if name.endswith("_bytes") else number(value)
            yield {"Of": owner, "Figure": name.replace("_", " "), "Value": text}


def _verdict(verdict: Verdict) -> dict[str, str]:
    unit = {"x": f" {TIMES}", "": ""}.get(verdict.unit, f" {verdict.unit}")
    return {
        "What": verdict.what,
        "Measured": number(verdict.value) + unit,
        "Target": f"{'≤' if verdict.at_most else '≥'} {number(verdict.limit)}{unit}",
        "Verdict": "met" if verdict.met else "missed",
    }
