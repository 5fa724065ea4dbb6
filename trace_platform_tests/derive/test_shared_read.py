"""All the derived tables come from one reading of the spans, and each still stands alone."""

from collections import Counter
from dataclasses import replace

import pytest

from trace_platform.derive.engine import traces
from trace_platform.derive.engine.update import derive, is_behind
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.errors import IncompatibleError
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.runner import Status, run_tasks
from trace_platform.storage.scan.decoding import FetchedGroups
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.recording import generated, spans_of
from trace_platform_tests.derive.test_update import TABLES, A, B, derive_and_check, stored
from trace_platform_tests.spans import DAY, NOON, ingest, span


@pytest.fixture
def decoded(monkeypatch):
    """By span file, the rows of which more than the key was decoded and kept."""
    counts, declared = Counter(), FetchedGroups._declared

    def counting(self, rows, columns, *more):
        if self._table is TRACE_SPANS and "duration_ns" in columns:
            counts[self._file.path] += len(rows)
        return declared(self, rows, columns, *more)

    monkeypatch.setattr(FetchedGroups, "_declared", counting)
    return counts


def counted_spans(lake):
    return sum(r["count"] for r in stored(lake, "span_metrics") if r["grain"] == "hour/service")


def test_new_spans_are_decoded_once_and_a_late_span_costs_its_trace(lake, decoded, monkeypatch):
    spans = spans_of(generated(0, 200, start_ns=NOON))
    late = spans["trace_id"][len(spans) // 2].as_py()
    lake.appender.append(spans)
    [older] = lake.catalog.snapshot(TRACE_SPANS).files()
    assert {report.status for report in run_tasks(lake, "derive")} == {Status.DONE}
    assert decoded == {older.path: len(spans)}

    decoded.clear()
    monkeypatch.setattr(traces, "PIECE_SPANS", 1000)
    ingest(lake, [span(late, service="late")])
    list(run_tasks(lake, "derive"))
    assert decoded.pop(older.path) == spans["trace_id"].to_pylist().count(late)
    assert list(decoded.values()) == [1]
    derive_and_check(lake)


def test_tables_at_different_versions_each_get_what_they_lack(lake):
    ingest(lake, [span(A, id=1, service="web")])
    derive(lake.catalog, lake.spans, "span_metrics")
    derive(lake.catalog, lake.spans, "trace_summaries")
    ingest(lake, [span(A, parent=1, service="db"), span(B)])
    derive_and_check(lake)
    assert counted_spans(lake) == 3


def test_spans_whose_bounds_were_dropped_are_still_counted_once(lake):
    lake.time_index.bounds.drop_before(NOON)
    ingest(lake, [span(A, start=NOON - days * DAY) for days in (9, 5, 0)])
    list(run_tasks(lake, "derive"))
    assert counted_spans(lake) == 3


def test_a_leased_table_and_a_failing_one_do_not_stop_the_others(lake, connect, monkeypatch):
    def fail(*_):
        raise IncompatibleError("broken")

    monkeypatch.setitem(
        DERIVATIONS, "gen_ai_spans", replace(DERIVATIONS["gen_ai_spans"], compute=fail)
    )
    ingest(lake, [span(A)])
    statuses = {}
    with (
        hold(connect().lake, "compact", "service_edges"),
        pytest.raises(IncompatibleError, match=r"^gen_ai_spans: broken$"),
    ):
        statuses.update((report.table, report.status) for report in run_tasks(lake, "derive"))
    assert statuses.pop("service_edges") is Status.SKIPPED
    assert list(statuses.values()) == [Status.DONE] * (len(TABLES) - 2)
    behind = {name for name in TABLES if is_behind(lake.catalog, name)}
    assert behind == {"gen_ai_spans", "service_edges"}
