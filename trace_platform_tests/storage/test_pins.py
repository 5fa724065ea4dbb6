"""What a process shows its readers, and which versions it keeps from vacuum."""

import gc
import shutil
from pathlib import Path

import pytest

from trace_platform.derive.engine.update import derive
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.sql.runner import SqlRunner
from trace_platform.query.sql.statement import Statement
from trace_platform.query.stats.spans import SpanStats
from trace_platform_tests.maintenance.lakes import SPANS, fill
from trace_platform_tests.spans import HOUR, NOON, moment

METRICS = "span_metrics"


def counted(platform):
    query = SpanStats(start=moment(NOON), end=moment(NOON + HOUR))
    return sum(platform.engine.run(query).rows["count"].to_pylist())


def test_a_failed_statement_leaves_no_pin_though_its_traceback_holds_a_snapshot(platform):
    fill(lake := platform.lake, 1)
    gc.disable()  # An idle server does not collect either.
    try:
        with pytest.raises(InvalidInputError, match="nothing") as kept:
            SqlRunner(platform.engine).run(Statement("SELECT nothing FROM trace_spans"))
        fill(lake, 1)
        assert lake.catalog.handle(SPANS).oldest_version_in_use() == 2
        assert kept.tb
    finally:
        gc.enable()


def test_a_derived_table_waits_for_the_spans_that_it_covers(platform, connect):
    lake, other = platform.lake, connect().lake
    fill(lake, 1)
    derive(lake.catalog, lake.spans, METRICS)
    before = lake.catalog.snapshots
    fill(other, 1)
    derive(other.catalog, other.spans, METRICS)

    # The derived table's commit is heard of first.
    assert covered_version(lake.catalog.handle(METRICS).refresh("background")) == 2
    view = QueryContext(lake.catalog, lake.spans)
    assert (view[SPANS].version, covered_version(view[METRICS]), counted(platform)) == (1, 1, 3)
    assert lake.catalog.handle(METRICS).oldest_version_in_use() == view[METRICS].version

    lake.catalog.heartbeat()
    view = QueryContext(lake.catalog, lake.spans)
    assert (view[SPANS].version, covered_version(view[METRICS]), counted(platform)) == (2, 2, 6)
    assert before[SPANS].version == 1


def test_a_backup_whose_derived_table_is_ahead_answers_from_the_spans(lake, connect, tmp_path):
    spans = Path(lake.store.url, SPANS)
    fill(lake, 1)
    shutil.copytree(spans, tmp_path / "copied first")
    fill(lake, 1)
    derive(lake.catalog, lake.spans, METRICS)
    shutil.rmtree(spans)
    shutil.copytree(tmp_path / "copied first", spans)
    assert counted(connect()) == 3
