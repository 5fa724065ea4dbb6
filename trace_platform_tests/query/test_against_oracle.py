"""Whatever has happened to the lake, every query equals the oracle, with the cache on and off."""

import random
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from trace_platform.derive.engine import slices, table_update, update
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.erasure import derived
from trace_platform.maintenance.erasure.records import unfinished
from trace_platform.maintenance.runner import TaskOptions, run_task
from trace_platform.maintenance.tasks.delete import TracesToDelete as Doomed
from trace_platform.maintenance.tasks.delete import delete_traces
from trace_platform.query.engine import Engine
from trace_platform.query.search import finder, walk
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.stats.traces import TraceStats
from trace_platform.spans.attribute_index.reader import AttributeIndex
from trace_platform_tests.query import oracle
from trace_platform_tests.spans import DAY, HOUR, MINUTE, MS, NOON, SECOND, ingest, moment, trace_id

MIDNIGHT = NOON + 12 * HOUR
WINDOWS = [
    (MIDNIGHT - 3 * DAY, MIDNIGHT + 3 * DAY),
    (MIDNIGHT - DAY, MIDNIGHT),
    (MIDNIGHT, MIDNIGHT + DAY),
    (MIDNIGHT - 61 * MINUTE - 20 * SECOND, MIDNIGHT + MINUTE + 30 * SECOND),
]


def is_one(value):
    return type(value) in (int, float) and value == 1


def anywhere(test):
    return lambda spans: any(map(test, spans))


SPAN_TESTS = [
    (Selection(), lambda s: True),
    (Selection(service=("a",)), lambda s: s.service == "a"),
    (
        Selection(service=("a", "c"), operation=("get",)),
        lambda s: s.service in "ac" and s.name == "get",
    ),
    (Selection(errors=False, service=("b",)), lambda s: not s.error and s.service == "b"),
    (Selection(where=("k = 1",)), lambda s: s.has("k", is_one)),
    (Selection(where=('k !~ "1.?"',)), lambda s: s.has("k", lambda v: v == 1.5)),
    (
        Selection(where=("k > 1 OR NOT k",)),
        lambda s: s.has("k", lambda v: v in (10, 1.5)) or not s.has("k"),
    ),
    (
        Selection(entity=("e",), min_duration="1ms"),
        lambda s: s.has("entity.id") and s.duration >= MS,
    ),
]
TRACE_TESTS = [
    (Selection(), lambda spans: True),
    (Selection(errors=False), lambda spans: not any(s.error for s in spans)),
    (Selection(entity=("e",)), anywhere(lambda s: s.has("entity.id"))),
    (Selection(min_duration="1m"), lambda spans: oracle.summary(spans)["duration_ns"] >= MINUTE),
    (Selection(where=('k = "1"',)), anywhere(lambda s: s.has("k", lambda v: v == "1"))),
    (
        Selection(errors=True, where=("k ~ 0 OR @service = c",)),
        lambda spans: (
            any(s.error for s in spans)
            and any(s.has("k", lambda v: v == 10) or s.service == "c" for s in spans)
        ),
    ),
    (
        Selection(service=("a",), where=("k = 1 AND NOT @operation = put",)),
        lambda spans: (
            any(s.service == "a" for s in spans)
            and any(s.has("k", is_one) for s in spans)
            and not any(s.name == "put" for s in spans)
        ),
    ),
]


class World:
    def __init__(self, lake, seed):
        self.lake, self.random, self.metadata, self.batches = lake, random.Random(seed), set(), []
        self.ids = iter(range(1, 10**6))

    def fact(self, trace, near):
        pick = self.random.choice
        kin = sorted(fact.id for fact in self.metadata if fact.trace == trace)
        number = next(self.ids)
        attributes = [("k", pick([1, 10, "1", 1.5]))] * pick([0, 1]) + [("entity.id", "e")] * pick(
            [0, 0, 1]
        )
        return oracle.Fact(
            trace=trace,
            id=pick([number] * 9 + kin[:1]),
            parent=pick([None, number - 1, number + 1, *kin]),
            service=pick("abc"),
            name=pick(["get", "put"]),
            start=near + pick([0, 1, 1500, -40 * SECOND, 40 * SECOND, 2 * MINUTE]),
            duration=pick([0, -5, 700, 3 * MS, self.random.randrange(10**10)]),
            error=pick([True, False, False]),
            attributes=tuple(attributes),
        )

    def send(self, facts):
        ingest(self.lake, [fact.sent() for fact in facts])
        self.metadata.update(facts)
        self.batches.append(facts)

    def new_traces(self):
        nears = [MIDNIGHT, MIDNIGHT - HOUR, MIDNIGHT - 5 * HOUR, MIDNIGHT + 2 * HOUR]
        starts = {trace_id(next(self.ids)): self.random.choice(nears) for _ in range(4)}
        self.send([self.fact(trace, near) for trace, near in starts.items() for _ in range(3)])

    def late_spans(self):
        shifts = [0, 0, HOUR, -DAY, DAY]
        self.send(
            [self.fact(old.trace, old.start + self.random.choice(shifts)) for old in self.some(3)]
        )

    def resend(self):
        self.send([*self.random.choice(self.batches), replace(self.some(1)[0], name="put")])

    def derive(self):
        tables = ("trace_summaries", "span_metrics", "service_edges")
        some = [name for name in tables if self.random.random() < 0.85]
        list(update.derive_together(self.lake.catalog, self.lake.spans, some))

    def compact(self):
        for name in ("trace_spans", "trace_summaries", "span_metrics", "service_edges"):
            run_task(self.lake, self.random.choice(["compact", "cluster"]), name)

    def index(self):
        run_task(self.lake, "cluster", "trace_spans")
        run_task(self.lake, "index", "attribute_index")

    def delete(self):
        doomed = self.some(1)[0].trace
        with pytest.MonkeyPatch.context() as patch:
            if self.random.random() < 0.5:  # As if it died before the derived tables followed.
                patch.setattr(derived, "subtract", self._die)
            with suppress(InterruptedError):
                delete_traces(self.lake, Doomed(trace_ids=(doomed,)), TaskOptions())
        # Finishing it later would also take the spans that are sent again meanwhile.
        self.lake.store.delete([each.unfinished_key for each in unfinished(self.lake.store)])
        self.metadata = {fact for fact in self.metadata if fact.trace != doomed}

    @staticmethod
    def _die(*_):
        raise InterruptedError

    def some(self, count):
        return self.random.sample(sorted(self.metadata, key=repr), count)


def pages(engine, query):
    """Every page forward, having checked that the way back gives the same ones."""
    answers = [engine.run(query)]
    while cursor := answers[-1].metadata["next_cursor"]:
        answers.append(engine.run(replace(query, cursor=cursor)))
    if len(answers) > 1:
        back = engine.run(replace(query, cursor=answers[-1].metadata["previous_cursor"]))
        assert back.rows.to_pylist() == answers[-2].rows.to_pylist()
        assert bool(back.metadata["previous_cursor"]) == (len(answers) > 2)
    return [row for answer in answers for row in answer.rows.to_pylist()]


def check(engine, facts, pick):
    start, end = pick(WINDOWS)
    window = {"start": moment(start), "end": moment(end)}
    step = pick([None, MINUTE, HOUR, 90 * SECOND])
    series = {**window, "step": step and timedelta(microseconds=step // 1000)}

    selection, test = pick(SPAN_TESTS)
    groups = pick([(), ("service",), ("service", "operation")])
    answer = engine.run(SpanStats(selection=selection, group_by=groups, **series))
    assert oracle.keyed(answer.rows, "time", *groups) == oracle.figures(
        (
            (oracle.bucket(s.start, start, step), s.service, s.name)[: 1 + len(groups)],
            s.duration,
            s.error,
        )
        for s in facts
        if start <= s.start < end and test(s)
    )

    sort = pick(["newest", "newest", "duration"])
    by_span_time = pick([True, False])
    query = Search(
        selection=selection, match="span", by_span_time=by_span_time, sort=sort, limit=9, **window
    )
    in_time = anywhere(lambda s: test(s) and (start <= s.start < end or not query.by_span_time))
    assert pages(engine, query) == oracle.search(
        facts, start, end, in_time, by_span_time=by_span_time, sort=sort
    )

    selection, test = pick(TRACE_TESTS)
    expected = oracle.search(facts, start, end, test, sort=sort)
    query = Search(selection=selection, sort=sort, limit=pick([3, 50]), **window)
    assert pages(engine, query) == expected
    answer = engine.run(TraceStats(selection=selection, group_by=("service",), **series))
    assert oracle.keyed(answer.rows, "time", "service") == oracle.figures(
        (
            (
                oracle.bucket(oracle.times.micros(row["start_time"]) * 1000, start, step),
                row["root_service"],
            ),
            row["duration_ns"],
            row["error_count"] > 0,
        )
        for row in expected
        if row["start_time"] >= moment(start)
    )

    edges = engine.run(ServiceGraph(**window)).rows.rename_columns({"calls": "count"})
    edges = edges.drop_columns(["source_kind", "target_kind", "query"])
    assert oracle.keyed(edges, "source", "target") == oracle.figures(
        ((source, s.service), s.duration, s.error)
        for source, s in oracle.calls(facts)
        if start <= s.start < end
    )


@pytest.mark.parametrize("seed", range(2))
def test_every_query_equals_the_oracle_after_every_step(connect, monkeypatch, seed):
    if seed % 2:  # Small steps, so that a few spans take the paths of many.
        monkeypatch.setattr(slices, "SLICE_ROWS", 8)
        monkeypatch.setattr(update, "_SPANS_A_COMMIT", 15)
        monkeypatch.setattr(table_update, "_BUFFERED_BYTES", 2000)
        monkeypatch.setattr(finder, "steps", lambda c, s, e, _, **k: walk.steps(c, s, e, 1, **k))
        monkeypatch.setattr(finder, "FEW_SPANS", 20)
    lake = connect(result_cache_size=0).lake
    uncached = Engine(lake.catalog, lake.spans)
    lake.settings = lake.settings.model_copy(update={"result_cache_size": 2**26})
    cached = Engine(lake.catalog, lake.spans)
    world = World(lake, seed)
    world.new_traces()
    actions = [world.new_traces, world.late_spans, world.late_spans, world.resend]
    actions += [world.derive, world.derive, world.compact, world.index, world.delete]
    for action in [each for _ in range(2) for each in world.random.sample(actions, len(actions))]:
        action()
        check(uncached, world.metadata, world.random.choice)
        for questions in range(
            2
        ):  # The same ones each time, so that a stale entry would be served.
            check(cached, world.metadata, random.Random(seed * 2 + questions).choice)

    for name in DERIVATIONS:
        update.derive(lake.catalog, lake.spans, name)
    stored = lake.scanner.scan(lake.catalog.snapshot("trace_summaries")).drop_columns(
        "last_start_time"
    )
    expected = map(oracle.summary, oracle.traces_of(world.metadata).values())
    assert sorted(stored.to_pylist(), key=lambda r: r["trace_id"]) == sorted(
        expected, key=lambda r: r["trace_id"]
    )


def test_answers_are_the_same_with_the_index_absent_whole_partial_and_stale(connect, monkeypatch):
    monkeypatch.setattr(finder, "steps", lambda c, s, e, _, **k: walk.steps(c, s, e, 1, **k))
    platform = connect(result_cache_size=0)
    lake, world = platform.lake, World(platform.lake, 7)

    def check_all(covered):
        index = AttributeIndex(lake.scanner, lake.catalog.snapshot("attribute_index"))
        assert set(map(index.covers, lake.catalog.snapshot("trace_spans").files())) == covered
        for _ in range(2):
            check(platform.engine, world.metadata, world.random.choice)

    for _ in range(3):
        world.new_traces()
    world.late_spans()
    for name in ("trace_summaries", "span_metrics", "service_edges"):
        update.derive(lake.catalog, lake.spans, name)
    run_task(lake, "cluster", "trace_spans")
    check_all({False})
    world.index()
    check_all({True})
    world.late_spans()
    world.resend()
    check_all({True, False})
    # Some files that have entries are now gone.
    run_task(lake, "cluster", "trace_spans")
    check_all({True, False})
