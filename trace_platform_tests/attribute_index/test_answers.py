"""The index gives the answers that a scan of the same span files gives."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from trace_platform.spans.attribute_index import builder, reader
from trace_platform.spans.attribute_index.reader import START_SECOND, AttributeIndex
from trace_platform.storage.scan.attributes import attribute_column
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Attribute, AttributeColumn
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX, INDEXED_COLUMNS
from trace_platform.tables.attribute_scopes import SCOPES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.maintenance.lakes import files, run
from trace_platform_tests.spans import HOUR, NOON, SECOND, ingest, key_values, span, trace_id

INDEX = ATTRIBUTE_INDEX.name
LONG = "a long prompt " * 30
KEYS = ["a", "b", "", "span_name", "é\0'"]
OPERANDS = ["x", "", "7", "prompt", "ü", LONG, '["x"]', "x|y", 7, 7.0, 0.5, True, 2**63 - 1]
VALUES = [
    *("x", "x", "x", "y", "", "7", "ü", '["x"]', LONG, LONG + "!"),
    *(7, 8, 7.0, 0.5, float("nan"), True, False, b"x", None, 2**63 - 1),
    *(["x"], ["x", "y"], [7, 0.5], [LONG, "x"], [LONG, 7], [], {"x": "y"}, [b"x", "y"]),
]
OPERATORS = ["=", "!=", "<", ">=", "contains", "matches", "exists", "text", "whole_text"]


def varied_spans(chance, count, start):
    def pairs(most):
        return [(chance.choice(KEYS), chance.choice(VALUES)) for _ in range(chance.randrange(most))]

    hashable = ["x", 7, LONG, True]
    resources = [{key: chance.choice(hashable) for key, _ in pairs(4)} for _ in range(5)]
    return [
        span(
            trace_id(chance.random()),
            name=chance.choice(["get", "put", "", LONG]),
            service=chance.choice(["shop", "bank"]),
            start=start + chance.randrange(90 * SECOND),
            error=chance.random() < 0.2,
            attributes=pairs(6),
            resource=chance.choice(resources),
            events=[{"attributes": key_values(pairs(3))} for _ in range(chance.randrange(3))],
            links=[{"attributes": key_values(pairs(2))} for _ in range(chance.randrange(2))],
        )
        for _ in range(count)
    ]


def shrink(lake, table, **limits):
    lake.catalog.handle(table).redeclare(replace(table, profile=replace(table.profile, **limits)))


@pytest.fixture(params=["roomy", "cramped"])
def indexed(request, connect, monkeypatch):
    """Two merged span files. When cramped, every limit is passed many times over."""
    lake = connect().lake
    shrink(lake, TRACE_SPANS, row_group_rows=100)
    chance = random.Random(request.param)
    for hour in range(2):
        ingest(lake, varied_spans(chance, 300, NOON + hour * HOUR))
    run(lake, "compact")
    if request.param == "cramped":
        monkeypatch.setattr(builder, "_LONGEST_LIST", 7)
        monkeypatch.setattr(builder, "FEW_NUMBERS", 2)
        monkeypatch.setattr(reader, "_CHEAP_BYTES", -1)
        shrink(lake, ATTRIBUTE_INDEX, row_group_rows=64, target_file_rows=1500)
        lake.settings = lake.settings.model_copy(update={"rewrite_memory": 100_000})
    assert run(lake, "index", INDEX).details["files_merged"] >= 2
    snapshot = lake.catalog.snapshot(TRACE_SPANS)
    rows = {f: lake.scanner.read(lake.scanner.plan(snapshot, among=[f])) for f in files(lake)}
    return AttributeIndex(lake.scanner, lake.catalog.snapshot(INDEX)), rows


def test_tests_columns_and_counts_agree_with_a_scan(indexed):
    index, rows = indexed
    chance, decided, undecided = random.Random(1), 0, 0
    for _ in range(40):
        tests = [
            Attribute(
                chance.choice([*KEYS, "absent"]),
                operator := chance.choice(OPERATORS),
                chance.choice(OPERANDS[:8] if "text" in operator else OPERANDS),
                chance.choice([SCOPES, ("span",), ("resource", "link"), ("event",)]),
            )
            for _ in range(chance.choice([1, 4]))
        ]
        for file, found in index.lookup(chance.choice([[*rows], [*rows][:1]]), tests).items():
            for test in tests:
                truth = set(np.flatnonzero(matches(rows[file], test)))
                answer = found.matches(test)
                assert set(answer.passing) == truth - set(answer.undecided), test
                decided += len(answer.passing)
                undecided += len(answer.undecided)
    assert decided > undecided > 0

    wanted = [AttributeColumn(k, s) for k in KEYS[:3] for s in [("span", "resource"), SCOPES[::-1]]]
    columns = [*INDEXED_COLUMNS, START_SECOND]
    for file, found in index.lookup([*rows], columns=columns).items():
        for name in INDEXED_COLUMNS:
            assert found.column(name).to_pylist() == rows[file][name].to_pylist()
        starts = rows[file]["start_time"].cast(pa.int64()).to_numpy()
        assert (found.start_seconds() == starts // 10**6).all()
    for file, found in index.lookup([*rows], attributes=wanted).items():
        for each in wanted:
            truth, answer = attribute_column(rows[file], each).to_pylist(), found.attribute(each)
            assert len(answer.undecided) < len(truth) / 3
            for row in answer.undecided:
                truth[row] = None
            assert answer.values.to_pylist() == truth

    for scope, prefix in [("span", ""), ("resource", "resource_")]:
        truth = Counter()
        for spans in rows.values():
            maps, letters = spans[f"{prefix}attributes"], spans[f"{prefix}attribute_types"]
            for pairs, types in zip(maps.to_pylist(), letters.to_pylist(), strict=True):
                typed = zip(pairs, types, strict=True)
                truth.update(
                    {(k, None if len(v or "") > 256 else v or "", t) for (k, v), t in typed}
                )
        counted = {
            (key, each["value"], each["type"]): each["count"]
            for key in [*KEYS, "service.name"]
            for each in index.values([*rows], key, [scope]).to_pylist()
        }
        assert counted == truth
        keys = {each["key"] for each in index.keys([*rows]).to_pylist() if each["scope"] == scope}
        assert keys == {key for key, _, _ in truth}
