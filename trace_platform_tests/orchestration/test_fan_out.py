"""Work that is split by date among runs, on one S3 server."""

import dagster as dg
import pytest

from trace_platform.checks.derived import check_derived
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.lease import hold
from trace_platform.maintenance.runner import needs
from trace_platform.times import day_number
from trace_platform_tests.checks.lakes import maintain
from trace_platform_tests.maintenance.lakes import fill
from trace_platform_tests.spans import DAY, NOON, ingest, moment, span, trace_id

DATES = ["2025-03-10", "2025-03-11", "2025-03-12"]


def dates(request):
    [op] = request.run_config["ops"].values()
    return op["config"]["dates"]


@pytest.fixture
def three_dates(on_s3, lake):
    for day in range(3):
        fill(lake, commits=2, start=NOON + day * DAY)


def test_clustering_and_indexing_get_a_run_for_each_few_dates(three_dates, lake, load):
    daemon = load(dagster_dates_per_run=2)
    for task, table in (("cluster", "trace_spans"), ("index", "attribute_index")):
        newer, older = daemon.schedule(f"{task}_schedule").run_requests
        assert (dates(older), dates(newer)) == (DATES[:1], DATES[1:])
        assert daemon.run(task, newer.run_config).success
        [left] = daemon.schedule(f"{task}_schedule").run_requests
        assert dates(left) == DATES[:1]
        assert daemon.run(task, left.run_config).success
        assert not needs(lake, task, table)


def test_a_backfill_works_beside_that_of_another_date_and_beside_new_spans(
    three_dates, platform, load
):
    lake, daemon = platform.lake, load(dagster_dates_per_run=1, dagster_first_date=DATES[0])
    graph = daemon.repository.asset_graph
    assert graph.get(dg.AssetKey("span_metrics")).backfill_policy == dg.BackfillPolicy.multi_run(1)
    maintain(lake, "derive")
    before = lake.catalog.snapshot("span_metrics")
    ingest(lake, [span(trace_id(1), start=NOON + 2 * DAY)])

    with hold(lake, "derive", "span_metrics", day_number(moment(NOON).date())):
        assert daemon.backfill(DATES[1], DATES[1]).success
    added = lake.catalog.handle("span_metrics").refresh("background").added_since(before)
    assert {file.partition_values["partition_date"] for file in added} == {DATES[1]}
    maintain(lake, "derive")
    for derivation in DERIVATIONS.values():
        assert check_derived(platform, derivation).passed
