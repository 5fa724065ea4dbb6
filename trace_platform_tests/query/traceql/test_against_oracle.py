"""Random queries equal the oracle, on a lake that is new, maintained, and then given late spans."""

import math
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from trace_platform.query.traceql import candidates
from trace_platform.query.traceql.metrics.query import TraceQLMetrics
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform_tests.query.traceql import oracle
from trace_platform_tests.query.traceql.lakes import maintain
from trace_platform_tests.spans import HOUR, MINUTE, NOON, SECOND, ingest, moment

WINDOWS = [(NOON - HOUR, NOON + HOUR), (NOON + 2 * MINUTE + 30 * SECOND, NOON + 7 * MINUTE)]
ROLLED_UP = [
    ("{}", lambda s: True),
    ('{ status = error || name =~ "c.*" }', lambda s: s.status == 2 or s.name == "charge"),
    (
        '{ resource.service.name != "web" } | { kind = server }',
        lambda s: s.service != "web" and s.kind == 2,
    ),
]
GROUPS = {
    "resource.service.name": lambda s: s.service,
    "status": lambda s: oracle.STATUSES[s.status],
    "resource.a": lambda s: s.resource.get("a") and str(s.resource["a"]),
}
MEASURES = {"duration": lambda s: s.duration / 1e9, "span.b": lambda s: s.attributes.get("b")}
FUNCTIONS = {
    "count_over_time()": len,
    "sum_over_time(X)": sum,
    "min_over_time(X)": min,
    "max_over_time(X)": max,
    "avg_over_time(X)": lambda values: sum(values) / len(values),
    "quantile_over_time(X, .75)": lambda values: sorted(values)[math.ceil(len(values) * 0.75) - 1],
}


def pages(engine, query):
    """Every page forward, having checked that the way back gives the one before the last."""
    answers = [engine.run(query)]
    while cursor := answers[-1].metadata["next_cursor"]:
        answers.append(engine.run(replace(query, cursor=cursor)))
    if len(answers) > 1:
        back = engine.run(replace(query, cursor=answers[-1].metadata["previous_cursor"]))
        assert back.rows["trace_id"].to_pylist() == answers[-2].rows["trace_id"].to_pylist()
    return [row for answer in answers for row in answer.rows.to_pylist()]


def check_search(engine, traces, rng):
    (text, run), (start, end) = oracle.pipeline(rng), rng.choice(WINDOWS)
    overlapping = rng.random() < 0.3
    query = TraceQLSearch(
        q=text,
        start=moment(start),
        end=moment(end),
        spans_per_set=100,
        overlapping=overlapping,
        limit=rng.choice([2, 40, 1000, 1000]),
    )
    expected = [
        (trace[0].trace_id, sorted(sorted(s.id for s in each) for each in sets))
        for trace in sorted(traces, key=oracle.start_of, reverse=True)
        if oracle.start_of(trace) < end
        and (
            (max if overlapping else min)(s.start for s in trace) >= start
            or any(s.parent is None and start <= s.start < end for s in trace)
        )
        and (sets := run(trace))
    ]
    if query.limit == 2:
        rows, expected = engine.run(query).rows.to_pylist(), expected[:2]
    else:
        rows = pages(engine, query)
    found = [
        (
            row["trace_id"],
            sorted(
                sorted(int(s["span_id"], 16) for s in each["spans"]) for each in row["span_sets"]
            ),
        )
        for row in rows
    ]
    assert found == expected, query


def check_metrics(engine, traces, rng):
    (text, run), (start, end) = oracle.pipeline(rng, rng.choice([0, 1])), rng.choice(WINDOWS)
    if rng.random() < 0.5:
        text, holds = rng.choice(ROLLED_UP)
        kept = [s for trace in traces for s in trace if holds(s)]
    else:
        kept = [s for trace in traces for each in run(trace) for s in each]
    function, by = rng.choice(list(FUNCTIONS)), rng.sample(list(GROUPS), rng.choice([0, 1, 1, 2]))
    measure = rng.choice(["duration", *MEASURES]) if "X" in function else "duration"
    text += f" | {function.replace('X', measure)}" + (f" by ({', '.join(by)})" if by else "")
    step = rng.choice([None, 45 * SECOND, MINUTE, 2 * MINUTE, HOUR])
    query = TraceQLMetrics(q=text, start=moment(start), end=moment(end), step=step and f"{step}ns")
    if step:
        start, end = start // step * step, -(-end // step) * step

    values = defaultdict(list)
    for s in kept:
        if start <= s.start < end and oracle.is_number(value := MEASURES[measure](s)):
            time = (s.start // step + 1) * step if step else end
            values[moment(time), *(GROUPS[name](s) for name in by)].append(value)
    answer = engine.run(query)
    found = {
        (time, *(dict(row["labels"])[name] for name in by)): value
        for row in answer.rows.to_pylist()
        for time, value in zip(answer.metadata["times"], row["values"], strict=True)
        if value is not None and (value or "X" in function)
    }
    expected = {key: FUNCTIONS[function](each) for key, each in values.items()}
    assert found == pytest.approx(expected, rel=0.01 if "quantile" in function else 1e-9), query


@pytest.mark.parametrize(("seed", "rounds"), [(0, 10)])
def test_searches_and_metrics_equal_the_oracle(connect, monkeypatch, seed, rounds):
    monkeypatch.setattr(candidates, "_RARE_SPANS", 20)
    platform, rng = connect(result_cache_size=0), random.Random(seed)
    traces = oracle.traces(120, seed)
    spans = [s for trace in traces for s in trace]
    rng.shuffle(spans)
    late, spans = spans[:40], spans[40:]
    for s in late:
        s.trace.remove(s)

    def check():
        for _ in range(rounds):
            check_search(platform.engine, [*filter(None, traces)], rng)
            check_metrics(platform.engine, traces, rng)

    for batch in (spans[:300], spans[250:]):
        ingest(platform.lake, [s.sent() for s in batch])
    check()
    maintain(platform.lake)
    check()
    ingest(platform.lake, [s.sent() for s in (*late, *spans[:10])])
    for s in late:
        s.trace.append(s)
    check()
