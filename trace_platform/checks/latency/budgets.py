"""Holding scenarios to their budgets and to the accepted baseline."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from trace_platform.checks.latency.meter import Meter, Readings, Scenario
from trace_platform.checks.model import Verdict, Violation
from trace_platform.settings.gate import ReadBudget
from trace_platform.workloads.truth import WrongAnswerError

_ROUNDS, _MOST_ROUNDS = 3, 25
_SECONDS, _MOST_SECONDS = 2, 10
"""For one scenario. The second of each pair applies while it looks too slow."""


@dataclass(frozen=True)
class Baseline:
    """The request counts of the last accepted deployment, and how far they may grow."""

    requests: Mapping[str, float] = field(default_factory=dict)
    """By scenario."""
    factor: float = 1
    slack: float = 0

    def is_exceeded(self, scenario: Scenario, requests: float) -> bool:
        if (accepted := self.requests.get(scenario.name)) is None or requests <= accepted:
            return False
        limit = accepted * self.factor + self.slack + scenario.allowance.requests
        return round(requests - limit, 6) >= 0


def judge(meter: Meter, scenarios: Sequence[Scenario], baseline: Baseline, advice: str) -> Verdict:
    settings = meter.platform.settings
    violations, summaries = [], []
    figures: dict[str, float] = {"sample_size": sum(len(each.questions) for each in scenarios)}
    for scenario in scenarios:
        name, budget = scenario.name, settings.gate_budgets[scenario.name]
        extra = asdict(scenario.allowance)
        budget = budget.model_copy(update={part: most + extra[part] for part, most in budget})
        try:
            readings = _measure(meter, scenario, budget)
        except WrongAnswerError as error:
            violations.append(Violation(name, f"got a wrong answer ({str(error)[:500]})"))
            continue
        faults = [*_count_faults(readings, budget), *_time_faults(readings, budget)]
        if baseline.is_exceeded(scenario, readings.requests):
            accepted = baseline.requests[name]
            faults.append(f"makes {readings.requests:.3g} requests; the baseline is {accepted:.3g}")
        violations += [Violation(name, fault) for fault in faults]
        figures |= {f"{name}/{what}": round(n, 3) for what, n in _figures(readings).items()}
        summaries.append(f"{name} {readings.requests:.3g} in {readings.ms:.0f} ms")
    if violations:
        detail = f"{'; '.join(map(str, violations[:4]))}. {advice}"
        return Verdict(passed=False, detail=detail, figures=figures, violations=violations)
    compared = any(scenario.name in baseline.requests for scenario in scenarios)
    held_to = "budget and baseline" if compared else "budget"
    detail = f"Within {held_to}. Requests: {', '.join(summaries)}."
    return Verdict(passed=True, detail=detail, figures=figures)


def _measure(meter: Meter, scenario: Scenario, budget: ReadBudget) -> Readings:
    """More samples clear a scenario that met noise, and cannot clear one that is slow."""
    readings, began = meter.begin(scenario), time.monotonic()
    for taken in range(1, _MOST_ROUNDS + 1):
        meter.take_round(scenario, readings)
        doubtful = any(_time_faults(readings, budget)) and not any(_count_faults(readings, budget))
        rounds, seconds = (_MOST_ROUNDS, _MOST_SECONDS) if doubtful else (_ROUNDS, _SECONDS)
        if taken >= rounds or time.monotonic() - began > seconds * readings.slowdown:
            break
    return readings


def _count_faults(readings: Readings, budget: ReadBudget) -> Iterator[str]:
    if readings.refreshes:
        yield "refreshes a Delta snapshot on the request path"
    if readings.requests > budget.requests:
        yield f"makes {readings.requests:.4g} requests; the budget is {budget.requests:g}"
    if readings.bytes > budget.bytes:
        yield f"reads {readings.bytes:,.0f} bytes; the budget is {budget.bytes:,}"


def _time_faults(readings: Readings, budget: ReadBudget) -> Iterator[str]:
    if readings.round_trips > budget.round_trips:
        yield f"takes {readings.round_trips} round trips; the budget is {budget.round_trips}"
    if readings.ms > budget.floors * readings.floor_ms * readings.slowdown:
        yield (
            f"takes {readings.ms:.0f} ms, {readings.ms / readings.floor_ms:.1f} times one GET; "
            f"the budget is {budget.floors:g} times"
        )


def _figures(readings: Readings) -> dict[str, float]:
    return {
        "latency_ms": readings.ms,
        "floor_ms": readings.floor_ms,
        "machine_slowdown": readings.slowdown,
        "requests": float(readings.requests),
        "bytes": float(readings.bytes),
        "round_trips": readings.round_trips,
    }
