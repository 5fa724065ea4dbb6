"""The index changes speed only: neither damage nor another tool's spelling changes an answer."""

from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from trace_platform.query.attribute_values import AttributeValues
from trace_platform.query.context import QueryContext
from trace_platform.query.engine import Engine
from trace_platform.query.search.names import AttributeKeys
from trace_platform.query.traceql.search import TraceQLSearch
from trace_platform.storage.scan.expressions import Attribute
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.maintenance.lakes import files, run
from trace_platform_tests.spans import DAY, HOUR, NOON, ingest, moment, span, trace_id

INDEX = "attribute_index"


@pytest.mark.parametrize("mishap", ["lost", "cut short", "overwritten"])
def test_only_the_spans_of_an_unreadable_index_file_are_scanned(connect, mishap):
    lake = connect().lake
    for day in range(3):
        ingest(lake, [span(trace_id(day), start=NOON - day * DAY, attributes={f"k{day}": "x"})])
    run(lake, "compact")
    window = {"start": moment(NOON - 3 * DAY), "end": moment(NOON + HOUR)}
    queries = [
        AttributeKeys(**window),
        AttributeValues(key="k1", **window),
        TraceQLSearch(q='{ .k0 = "x" || .k1 = "x" || .k2 = "x" }', **window),
    ]

    def answers(lake):
        return [Engine(lake.catalog, lake.spans).run(query).rows.to_pylist() for query in queries]

    from_spans = answers(lake)
    assert (len(from_spans[1]), len(from_spans[2])) == (1, 3)
    run(lake, "index", INDEX)
    path = Path(lake.store.url, sorted(files(lake, INDEX), key=lambda file: file.day)[1].key)
    if mishap == "lost":
        path.unlink()
    else:
        path.write_bytes(b"torn" if mishap == "cut short" else bytes(path.stat().st_size))

    lake = connect().lake
    assert answers(lake) == from_spans
    reader = QueryContext(lake.catalog, lake.spans).spans
    assert reader.estimate(Attribute("k1", "=", "x")) == 1
    by_day = sorted(files(lake), key=lambda file: file.day)
    assert [*map(reader.index.covers, by_day)] == [True, False, True]


def test_an_equality_finds_numbers_however_they_are_spelled(lake):
    spellings = [
        *[(1.5, text, "d") for text in ("1.5", "1.50", "15e-1", "1.5" + "0" * 300)],
        *[(7, text, "i") for text in ("7", "007")],
        (7, "7.0", "d"),
        (True, "True", "b"),
    ]
    ingest(lake, [span(trace_id(0), start=NOON)])
    [stored] = lake.scanner.scan(lake.catalog.snapshot(TRACE_SPANS)).to_pylist()
    stored[TRACE_SPANS.partition_column] = moment(NOON).date()
    rows = [
        stored | {"trace_id": trace_id(text), "attributes": [("n", text)], "attribute_types": kind}
        for _, text, kind in spellings
    ]
    foreign = pa.Table.from_pylist(rows, TRACE_SPANS.schema)
    write_deltalake(Path(lake.store.url, TRACE_SPANS.name), foreign, mode="append")
    lake.catalog.handle(TRACE_SPANS.name).refresh("maintenance")
    run(lake, "compact")

    def counts():
        reader = QueryContext(lake.catalog, lake.spans).spans
        tests = [Attribute("n", "=", value) for value in (1.5, 7, True)]
        found = [sum(map(len, reader.matching(test, ["trace_id"]))) for test in tests]
        return found, all(map(reader.index.covers, files(lake)))

    assert counts() == ([4, 3, 1], False)
    run(lake, "index", INDEX)
    assert counts() == ([4, 3, 1], True)
