"""The functions and casts that read attributes and JSON."""

import pytest

from trace_platform.errors import InvalidInputError
from trace_platform_tests.query.sql.sample import rows
from trace_platform_tests.spans import NOON, SECOND, ingest, span, trace_id


def send(lake, values):
    spans = [
        span(trace_id(n), start=NOON + n * SECOND, attributes=each) for n, each in enumerate(values)
    ]
    ingest(lake, spans)


def test_typed_attributes_are_null_unless_sent_with_that_type(platform):
    values = [7, "7", 2.5, True, [1], b"7"]
    send(platform.lake, [*({"é": "first", "k": each} for each in values), {}, [("k", 1), ("k", 2)]])
    kinds = ("type", "string", "int", "double", "bool")
    calls = ", ".join(f"attribute_{kind}(attributes, attribute_types, 'k')" for kind in kinds)
    found = rows(platform, f"SELECT {calls} FROM trace_spans ORDER BY start_time")
    assert [tuple(row.values()) for row in found] == [
        ("int", None, 7, 7.0, None),
        ("string", "7", None, None, None),
        ("double", None, None, 2.5, None),
        ("bool", None, None, None, True),
        ("json", None, None, None, None),
        ("bytes", None, None, None, None),
        (None, None, None, None, None),
        ("int", None, 1, 1.0, None),
    ]
    absent = "attribute_int(scope_attributes, scope_attribute_types, 'k')"
    assert rows(platform, f"SELECT count({absent}) AS n FROM trace_spans") == [{"n": 0}]


def test_json_is_read_by_path_and_other_text_gives_null(platform):
    values = ['{"a": [{"b": 3}]}', {"a": [{"b": 0.5}]}, '{"a": [{"b": true}]}', "{cut", "{}"]
    send(platform.lake, [*({"k": each} for each in values), {}])
    names = ("json_get", "json_get_int", "json_get_double", "json_get_bool")
    calls = ", ".join(f"{name}(attributes['k'], '$.a[0].b')" for name in names)
    found = rows(platform, f"SELECT {calls} FROM trace_spans ORDER BY start_time")
    assert [tuple(row.values()) for row in found] == [
        ("3", 3, 3.0, None),
        ("0.5", None, 0.5, None),
        ("true", None, None, True),
        *[(None, None, None, None)] * 3,
    ]
    paths = """SELECT json_get('{"a": "x", "b": [1]}', p) AS v
               FROM (VALUES ('$.a'), ('$.b')) t(p)"""
    assert rows(platform, paths) == [{"v": "x"}, {"v": "[1]"}]
    with pytest.raises(InvalidInputError, match=r"(?i)json ?path"):
        rows(platform, "SELECT json_get('{}', 'a[')")


def test_a_value_and_its_casts_can_stand_side_by_side(platform):
    send(platform.lake, [{"x": 9}, {"x": 10}])
    x = "attributes['x']"
    answers = {
        f"max({x}) a, max(cast({x} AS bigint)) b": ("9", 10),
        f"max({x}) a, max(trace_spans.{x}::bigint) b, max(({x})::double) c": ("9", 10, 10.0),
        f"max(try_cast({x} AS int)), max(trim({x})::int), max(trim({x})), '::'": (
            10,
            10,
            "9",
            "::",
        ),
        f"DISTINCT max({x}) OVER () a, /* ( */ max({x}::int) OVER () b": ("9", 10),
    }
    for selected, expected in answers.items():
        [row] = rows(platform, f"SELECT {selected} FROM trace_spans")
        assert tuple(row.values()) == expected, selected
