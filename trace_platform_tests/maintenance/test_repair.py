from pathlib import Path

import pytest

from trace_platform.datasets import registry
from trace_platform.derive.engine.update import derive
from trace_platform.errors import NotFoundError, PlatformError
from trace_platform.maintenance.tasks.repair import Inspection, damaged_files
from trace_platform.query.search.traces import Search
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.traces.lookup import find_trace
from trace_platform_tests.datasets import orders
from trace_platform_tests.maintenance.lakes import SPANS, files
from trace_platform_tests.spans import DAY, NOON, ingest, moment, span, trace_id

A = trace_id("a")
WINDOW = {"start": moment(NOON - DAY // 2), "end": moment(NOON + 3 * DAY // 2)}
DAMAGE = {
    "missing": lambda data: None,
    "cut in half": lambda data: data[: len(data) // 2],
    "cut by a byte": lambda data: data[:-1],
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "zeroed within": lambda data: data[:4] + bytes(200) + data[204:],
}


@pytest.fixture
def platform(connect):
    platform = connect(footer_cache_size=0, range_cache_size=0, result_cache_size=0)
    ingest(platform.lake, [span(A, id=1), *(span(A, parent=1, start=NOON + DAY) for _ in "12")])
    for name in ("span_metrics", "trace_summaries"):
        derive(platform.lake.catalog, platform.lake.spans, name)
    return platform


def damage(lake, file, kind):
    path = Path(lake.store.url, file.key)
    data = DAMAGE[kind](path.read_bytes())
    path.unlink() if data is None else path.write_bytes(data)


def counts(platform):
    for handle in platform.lake.catalog.handles.values():
        handle.refresh("background")
    stats = platform.engine.run(SpanStats(**WINDOW))
    [trace] = platform.engine.run(Search(**WINDOW)).rows.to_pylist()
    return stats.metadata["source"], sum(stats.rows["count"].to_pylist()), trace["span_count"]


@pytest.mark.parametrize("where", ["local", "s3"])
def test_a_damaged_file_is_named_with_the_remedy(where, request):
    if where == "s3":
        request.getfixturevalue("on_s3")
    lake = request.getfixturevalue("platform").lake
    file = files(lake)[0]
    whole = lake.store.get(file.key)
    for kind, damaged in DAMAGE.items():
        data = damaged(whole)
        lake.store.delete([file.key]) if data is None else lake.store.put(file.key, data)
        with pytest.raises(PlatformError, match=rf"(?s){file.key}.*trace-platform repair"):
            find_trace(lake.catalog, lake.spans, A)
        level = {"zeroed": Inspection.FOOTERS, "zeroed within": Inspection.ROWS}
        found = damaged_files(lake, SPANS, level.get(kind, Inspection.SIZES))
        assert [each.path for each in found] == [file.path], kind


def test_repair_says_what_is_lost_and_derived_tables_follow(platform, command):
    lake = platform.lake
    lost = max(files(lake), key=lambda file: file.day)
    damage(lake, lost, "missing")
    damage(lake, files(lake, "trace_summaries")[0], "cut in half")

    said = command("repair", "--dry-run")
    assert f"Would drop {lost.key}: it is missing" in said
    assert "2 rows, from 2025-03-11T12:00:00" in said
    assert lake.catalog.handle(SPANS).refresh("background").holds(lost)

    report = command("repair", "--json")["files"]
    assert [(each["table"], each["rows_lost"]) for each in report] == [
        (SPANS, True),
        ("trace_summaries", False),
    ]
    assert counts(platform) == ("rollup", 1, 1)
    assert len(find_trace(lake.catalog, lake.spans, A).spans) == 1
    assert "No file is lost" in command("repair", "--read-rows")


def test_a_derived_file_is_made_again(platform, command):
    damage(platform.lake, files(platform.lake, "span_metrics")[0], "zeroed")
    assert "Nothing is lost" in command("repair", "--table", "span_metrics")
    assert counts(platform) == ("rollup", 3, 3)


def test_a_lake_opens_without_a_registry_file_and_the_dataset_can_be_registered_again(
    lake, connect, command
):
    table = orders.make(lake).table
    damage(lake, files(lake, "dataset_registry")[0], "missing")
    assert len(find_trace(connect().lake.catalog, connect().lake.spans, A).spans) == 3
    command("repair")
    later = connect().lake
    with pytest.raises(NotFoundError):
        registry.find(later.catalog, orders.NAME)
    assert orders.make(later).table.name == table.name
