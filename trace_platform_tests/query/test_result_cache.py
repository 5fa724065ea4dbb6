import dataclasses
import importlib
import inspect
import pkgutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow as pa
import pytest

import trace_platform.query
from trace_platform.derive.engine.update import derive
from trace_platform.errors import OverloadedError
from trace_platform.query.cache import ResultCache, cache_key
from trace_platform.query.model import Answer, Query
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.stats.traces import TraceStats
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.scan.expressions import Attribute
from trace_platform.telemetry.profile import profiled
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import DAY, HOUR, NOON, ingest, metric, moment, post, span, trace_id

YESTERDAY = {"start": moment(NOON - 36 * HOUR), "end": moment(NOON - 12 * HOUR)}
ONE_ROW = Answer(pa.table({"n": [1]}))
MACHINERY = {("SqlQuery", name) for name in ("statement", "workers", "alone")}
"""Fields that say how to run a query, and nothing of what it asks."""


def query_types():
    for module in pkgutil.walk_packages(trace_platform.query.__path__, "trace_platform.query."):
        if "spark" in module.name:  # It needs an optional extra, and bypasses the engine.
            continue
        for _, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if (
                issubclass(kind, Query)
                and kind.__module__ == module.name
                and not inspect.isabstract(kind)
            ):
                yield kind


def variations(value):
    """Copies that each differ from it in one field, at any depth."""
    for field in dataclasses.fields(value):
        if (type(value).__name__, field.name) in MACHINERY:
            continue
        inner = getattr(value, field.name)
        for other in variations(inner) if dataclasses.is_dataclass(inner) else ["something else"]:
            copy = object.__new__(type(value))
            vars(copy).update(vars(value) | {field.name: other})
            yield copy


@pytest.mark.parametrize("kind", list(query_types()))
def test_every_field_of_every_query_changes_the_key(kind):
    assert "__dataclass_fields__" in vars(kind), "a query must be a dataclass itself"
    missing = dataclasses.MISSING
    needed = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is missing]
    query = kind(**dict.fromkeys(needed, "given"))
    keys = [cache_key(each) for each in (query, *variations(query))]
    assert len(set(keys)) == len(keys) > 1


def test_values_that_python_holds_equal_have_different_keys():
    queries = [
        Search(selection=Selection(where=(Attribute("k", "=", v),))) for v in (1, 1.0, True, "1")
    ]
    assert len({cache_key(query) for query in queries}) == 4


def outcome(platform, query):
    with profiled("stats") as profile:
        platform.engine.run(query)
    return profile.notes["result_cache"]


@pytest.mark.parametrize("kind", [SpanStats, TraceStats, Search, ServiceGraph])
def test_ingest_into_today_leaves_yesterday_valid_unless_it_joins_a_trace_of_then(platform, kind):
    lake, query, old = platform.lake, kind(**YESTERDAY), trace_id("old")
    ingest(
        lake,
        [span(old, id=1, start=NOON - DAY), span(old, parent=1, service="b", start=NOON - DAY)],
    )
    tables = ("trace_summaries", "span_metrics", "service_edges")
    for name in tables:
        derive(lake.catalog, lake.spans, name)
    assert [outcome(platform, query) for _ in range(2)] == ["miss", "hit"]
    ingest(lake, [span(trace_id("new"))])
    assert outcome(platform, query) == "hit"
    for name in tables:
        derive(lake.catalog, lake.spans, name)
    assert outcome(platform, query) == "hit"
    stale = metric("cache_events_total", cache="results", event="stale_miss")
    ingest(lake, [span(old, start=NOON - DAY if kind is SpanStats else NOON)])
    assert outcome(platform, query) == "miss"
    assert metric("cache_events_total", cache="results", event="stale_miss") == stale + 1


@pytest.mark.parametrize("hears", ["notifications", "polls"])
def test_a_write_through_one_server_shows_through_anothers_warm_cache(serve, monkeypatch, hears):
    # Each way alone must be enough.
    if hears == "polls":
        monkeypatch.setattr(
            "trace_platform.postgres.state.announcements",
            lambda *_: threading.Event().wait(0.1) or [],
        )
    writer, reader = serve(), serve(poll_interval="1h" if hears == "notifications" else "100ms")

    def count():
        rows = reader.get("/v1/stats/spans?start=2025-03-10&end=2025-03-11").json()["rows"]
        return sum(row["count"] for row in rows)

    for n in (1, 2):
        post(writer, [span(trace_id(n))]).raise_for_status()
        eventually(lambda n=n: count() == n, 30)


def events():
    names = ("hit", "miss", "insert", "eviction", "skipped_empty", "shared")
    return {name: metric("cache_events_total", cache="results", event=name) for name in names}


def since(before):
    return {name: count - before[name] for name, count in events().items() if count != before[name]}


def test_entries_are_weighed_in_bytes_and_empty_answers_are_not_kept():
    cache, before = ResultCache(20_000, timedelta(hours=1)), events()
    large = Answer(pa.table({"n": range(1000)}))
    for limit in (1, 2, 3, 3, 1):
        cache.answer(Search(limit=limit), 0, lambda: large)
    for _ in range(2):
        cache.answer(Search(), 0, lambda: Answer(pa.table({"n": []})))
    assert since(before) == {"hit": 1, "miss": 6, "insert": 4, "eviction": 2, "skipped_empty": 2}


def test_identical_queries_in_flight_run_once():
    cache, before, runs = ResultCache(20_000, timedelta(hours=1)), events(), []

    def slow():
        runs.append(eventually(lambda: since(before).get("shared") == 3))
        return ONE_ROW

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: cache.answer(Search(), 0, slow), range(4)))
    assert (answers, len(runs)) == ([ONE_ROW] * 4, 1)


def test_queries_past_the_limit_are_refused_while_lookups_and_ingest_go_on(connect):
    platform = connect(max_concurrent_queries=1, max_waiting_queries=0)
    began, finish = threading.Event(), threading.Event()

    class Heavy(SpanStats):
        def run(self, view):
            began.set()
            finish.wait(60)
            return ONE_ROW

    with ThreadPoolExecutor(1) as pool:
        heavy = pool.submit(platform.engine.run, Heavy())
        began.wait(60)
        with pytest.raises(OverloadedError):
            platform.engine.run(Search())
        ingest(platform.lake, [span(trace_id(1))])
        assert len(find_trace(platform.lake.catalog, platform.lake.spans, trace_id(1)).spans) == 1
        finish.set()
    assert heavy.result() is ONE_ROW
