"""Saving a report, and setting it beside an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from trace_platform.bench.report.tables import Sheet, number, size
from trace_platform.bench.results import Measurement, Report
from trace_platform.errors import InvalidInputError

_FORMAT = TypeAdapter(Report)
_FIGURES = ("p50_ms", "p99_ms", "requests", "bytes")


@dataclass(frozen=True)
class Difference:
    """One figure of one scenario, in an earlier run and in this one."""

    name: str
    figure: str
    before: float
    after: float


def to_document(report: Report) -> dict[str, Any]:
    return dict(_FORMAT.dump_python(report, mode="json"))


def load(path: Path) -> Report:
    try:
        return _FORMAT.validate_json(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the file"
        raise InvalidInputError(
            f"{path} is not the output of `bench --json`: {place}: {fault['msg']}."
        ) from None


def differences(report: Report, earlier: Report) -> list[Difference]:
    """For each row that both have."""
    old = {row.name: _numbers(row) for row in (earlier.floor, *earlier.scenarios)}
    return [
        Difference(row.name, figure, old[row.name][figure], value)
        for row in (report.floor, *report.scenarios)
        for figure, value in _numbers(row).items()
        if figure in old.get(row.name, ())
    ]


def mismatches(report: Report, earlier: Report) -> list[str]:
    """What makes the two runs unlike, apart from the code."""
    facts = (
        "scale",
        "seed",
        "replay",
        "latency_ms",
        "store",
        "server_settings",
        "hardware",
        "cpus",
    )
    unlike = [f for f in facts if getattr(report.setting, f) != getattr(earlier.setting, f)]
    return [f"The earlier run differs in: {', '.join(unlike)}."] if unlike else []


def sheet(changes: Sequence[Difference]) -> Sheet:
    rows: dict[str, dict[str, str]] = {}
    for change in changes:
        row = rows.setdefault(change.name, {"Scenario": change.name})
        show = size if change.figure.endswith("bytes") else number
        share = f" ({change.after / change.before - 1:+.0%})" if change.before else ""
        text = f"{show(change.before)} → {show(change.after)}{share}"
        if change.figure in _FIGURES:
            row[change.figure.replace("_", " ")] = text
        elif "_per_" in change.figure:
            name = f"{change.name}: {change.figure.replace('_', ' ')}"
            rows[name] = {"Scenario": name, "Other": text}
    columns = ["Scenario", *(figure.replace("_", " ") for figure in _FIGURES), "Other"]
    return Sheet(
        "Against the earlier run", [{c: r.get(c, "") for c in columns} for r in rows.values()]
    )


def _numbers(row: Measurement) -> dict[str, float]:
    return {**{figure: getattr(row, figure) for figure in _FIGURES}, **row.figures}
