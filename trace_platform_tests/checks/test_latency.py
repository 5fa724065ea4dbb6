"""Releases and lakes that make reads dearer. No test here depends on the machine's speed."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pytest

from trace_platform.checks.latency import budgets, meter
from trace_platform.checks.latency.meter import Readings, Sample, Scenario
from trace_platform.checks.latency.scratch import Scratch
from trace_platform.derive.rollups import with_columns
from trace_platform.errors import InvalidInputError
from trace_platform.postgres import gate as records
from trace_platform.query.traces import lookup, otlp
from trace_platform.settings import load_settings
from trace_platform.spans.attribute_index.reader import AttributeIndex
from trace_platform.spans.time_index import Location, TraceTimeIndex
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES
from trace_platform_tests.checks.lakes import maintain
from trace_platform_tests.maintenance.lakes import fill
from trace_platform_tests.spans import trace_id

LOOKUPS, DASHBOARDS = "trace_spans:lookup_latency", "span_metrics:dashboard_latency"


@pytest.fixture
def few_questions(scratch, monkeypatch):
    """A fault makes each question dear, and one of each kind is enough to show it."""
    every = Scratch.scenarios

    def fewer(self, kind):
        some = every(self, kind)[: 2 if kind == "lookup" else 1]
        return [replace(each, questions=each.questions[:2]) for each in some]

    monkeypatch.setattr(Scratch, "scenarios", fewer)


@pytest.mark.parametrize("admitted", [True, False])
def test_lookups_that_ignore_bounds_are_named(few_questions, gate, monkeypatch, admitted):
    def everywhere(self, snapshot, ids, *, deep):
        return Location(dict.fromkeys(snapshot.files(), ids), fallback=admitted)

    monkeypatch.setattr(TraceTimeIndex, "locate", everywhere)
    gate(LOOKUPS).assert_blocked_by(LOOKUPS, "lookup_cold makes", "the budget is 2.5")


def test_a_refresh_on_the_request_path_is_named(few_questions, gate, monkeypatch):
    def refreshing(catalog, *arguments, **options):
        catalog.handle("trace_spans").refresh("background")
        return lookup.find_trace(catalog, *arguments, **options)

    monkeypatch.setattr("trace_platform.server.routes.traces.find_trace", refreshing)
    gate(LOOKUPS).assert_blocked_by(LOOKUPS, "refreshes a Delta snapshot on the request path")


def test_a_fast_but_wrong_answer_is_named(few_questions, gate, monkeypatch):
    monkeypatch.setattr(otlp, "resource_spans", lambda spans: [])
    gate(LOOKUPS).assert_blocked_by(LOOKUPS, "lookup_warm got a wrong answer")


def test_dashboards_and_searches_that_ignore_derived_tables_are_named(
    few_questions, gate, monkeypatch
):
    monkeypatch.setattr(
        "trace_platform.query.planner.freshness.covered_version", lambda derived: -1
    )
    monkeypatch.setattr(
        "trace_platform.query.planner.derived.DerivedTableReader.stored", lambda *_, **__: iter(())
    )
    run = gate(DASHBOARDS, "search_latency")
    run.assert_blocked_by(DASHBOARDS, "dashboard_all makes")
    run.assert_blocked_by("trace_summaries:search_latency", "search ")


def test_questions_that_ignore_the_attribute_index_are_named(scratch, gate, monkeypatch):
    every, indexed = Scratch.scenarios, ("search/regex", "dashboard_count_by_attribute")
    monkeypatch.setattr(
        Scratch, "scenarios", lambda *a: [s for s in every(*a) if s.name in indexed]
    )
    monkeypatch.setattr(AttributeIndex, "covers", lambda self, file: False)
    run = gate(DASHBOARDS, "search_latency")
    run.assert_blocked_by(DASHBOARDS, "dashboard_count_by_attribute makes")
    run.assert_blocked_by("trace_summaries:search_latency", "search/regex makes")


def test_ten_percent_over_the_baseline_fails_until_it_is_accepted(few_questions, gate, lake):
    accept = partial(gate, DASHBOARDS, options=["--accept-baseline"])
    requests = accept()[DASHBOARDS]["figures"]["dashboard_all/requests"]
    assert records.baseline(lake.database)["dashboard_all"] == requests

    records.accept_baseline(lake.database, {"dashboard_all": requests / 1.09}, "a test")
    gate(DASHBOARDS).assert_clean()
    records.accept_baseline(lake.database, {"dashboard_all": requests / 1.1}, "a test")
    gate(DASHBOARDS).assert_blocked_by(DASHBOARDS, "dashboard_all", "the baseline is")
    accept().assert_clean()
    gate(DASHBOARDS).assert_clean()


def test_the_live_lake_is_held_to_the_budgets_in_the_settings(lake, gate, configure):
    name = "trace_spans:live_lookup_latency"
    assert len(gate("live_*").having("skipped")) == 3
    fill(lake, commits=3, traces=1)
    gate("live_*").assert_clean()
    configure(gate_budgets='{"live_lookup": {"requests": 2, "bytes": "1KiB"}}')
    gate(name).assert_blocked_by(name, "makes 3 requests", "the budget is 1,024", "maintain all")


def test_the_live_lake_is_compared_with_the_accepted_deployment(lake, gate):
    name = "trace_summaries:live_search_latency"
    fill(lake, commits=1)
    maintain(lake, "derive")
    accepted = gate(name, options=["--accept-baseline"])[name]["figures"]["live_search/requests"]
    assert records.baseline(lake.database) == {"live_search": accepted}

    # Many more files, though far fewer than the budget allows.
    rows = lake.scanner.scan(lake.catalog.snapshot("trace_summaries"))
    for number in range(12):
        copy = with_columns(rows.slice(0, 1), trace_id=pa.array([trace_id(number)]))
        lake.catalog.append(TRACE_SUMMARIES, copy)
    gate(name).assert_blocked_by(name, "the baseline is")
    maintain(lake, "compact")
    gate(name).assert_passed(name)


def test_spans_that_await_deriving_are_allowed_for_until_they_are_overdue(lake, gate, configure):
    name = "span_metrics:live_dashboard_latency"
    fill(lake, commits=6)
    configure(gate_budgets='{"live_dashboard": {"requests": 4}}')
    gate(name).assert_passed(name)
    configure(gate_freshness="1ms")
    gate(name).assert_blocked_by(name, "the budget is 4")


@pytest.mark.parametrize("text", ['{"nope": {}}', '{"search": 3}', '{"search": {"ms": 1}}'])
def test_a_bad_budget_is_refused_by_name(configure, text):
    configure(gate_budgets=text)
    with pytest.raises(InvalidInputError, match="TRACE_PLATFORM_GATE_BUDGETS"):
        load_settings()


class ScriptedMeter:
    """Gives these times in turn, and then the last again and again. The floor is 30 ms."""

    def __init__(self, platform, millis, slowdown, trips):
        self.platform, self._millis, self._slowdown = platform, list(millis), slowdown
        self._requests = [meter.TimedRequest("get_range", "key", n, n + 0.5) for n in range(trips)]

    def begin(self, scenario):
        return Readings([[]])

    def take_round(self, scenario, readings):
        ms = self._millis.pop(0) if len(self._millis) > 1 else self._millis[0]
        readings.samples[0].append(Sample(ms, self._requests))
        readings.floors_ms.append(30)
        readings.slowdowns.append(self._slowdown)


@pytest.mark.parametrize(
    ("millis", "slowdown", "trips", "fault"),
    [
        ([500] * 10 + [40], 1, 1, None),
        ([200], 4, 1, None),
        ([200], 1, 1, "6.7 times one GET"),
        ([900], 4, 1, "30.0 times one GET"),
        ([70], 1, 2, "takes 2 round trips"),
    ],
)
def test_noise_and_a_busy_machine_pass_and_slowness_fails(millis, slowdown, trips, fault):
    scripted = ScriptedMeter(SimpleNamespace(settings=load_settings()), millis, slowdown, trips)
    verdict = budgets.judge(scripted, [Scenario("search", [])], budgets.Baseline(), "")
    assert verdict.passed == (fault is None)
    assert (fault or "Within budget") in verdict.detail
