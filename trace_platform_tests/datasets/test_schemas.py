from contextlib import suppress
from datetime import date, datetime
from enum import StrEnum
from typing import Any, Literal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.tables.dataset_columns import spelled
from trace_platform.tables.datasets import declare, define, evolve
from trace_platform.tables.declaration import describe
from trace_platform_tests.datasets.orders import COLUMNS, JSON_SCHEMA, NAME


class Size(StrEnum):
    SMALL = "small"


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    order_id: str = Field(description="From the till.")
    placed: datetime
    due: date | None
    size: Size
    kind: Literal[1, 2]
    amount: int | float
    lines: list[Line]
    gift: Line | None = None
    labels: dict[str, str]
    extra: dict[str, Any]
    either: int | str


class Tree(BaseModel):
    children: list["Tree"]


def spellings(schema):
    return {field.name: spelled(field) for field in define(NAME, schema).columns}


def test_a_pydantic_model_gives_typed_columns():
    line = "struct<sku: string not null, count: int64>"
    assert spellings(Order) == {
        "order_id": "string not null",
        "placed": "timestamp not null",
        "due": "date",
        "size": "string not null",
        "kind": "int64 not null",
        "amount": "double not null",
        "lines": f"list<{line}> not null",
        "gift": line,
        "labels": "map<string, string> not null",
        "extra": "json not null",
        "either": "json not null",
    }
    assert describe(define(NAME, Order).columns.field("order_id")) == "From the till."


def test_all_of_combines_properties():
    more = {"properties": {"note": {"type": ["string", "null"]}}, "required": ["note"]}
    assert spellings({"allOf": [JSON_SCHEMA, more]}) == spellings(COLUMNS) | {"note": "string"}


def test_arrow_types_that_delta_lacks_are_widened_without_loss():
    schema = pa.schema(
        {
            "a": pa.uint32(),
            "b": pa.uint64(),
            "c": pa.timestamp("ns"),
            "d": pa.dictionary(pa.int8(), pa.large_string()),
            "e": pa.list_(pa.float16(), 3),
        }
    )
    expected = ["int64", "decimal(20, 0)", "timestamp", "string", "list<float>"]
    assert list(spellings(schema).values()) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("a.b", "a.b.c.d", "a..c", "../a.b.c", "a.b./", "a/b.c.d", "a.b.c\n", "a.b.%2e", "A.b.c"),
        *("a.b._delta_log", "a.b.é", "a.b." + "c" * 64, "trace_platform.a.b"),
        "a.information_schema.tables",
    ],
)
def test_a_name_that_is_not_three_plain_words_is_refused(name):
    with pytest.raises(InvalidInputError):
        define(name, COLUMNS)


@pytest.mark.parametrize(
    ("schema", "partition_by", "cause"),
    [
        (pa.schema({"a b": pa.int8()}), [], "'a b' cannot be stored"),
        (pa.schema({"a": pa.struct({"b.c": pa.int8()})}), [], "'a.b.c' cannot be stored"),
        (pa.schema({"a": pa.int8(), "A": pa.int8()}), [], "twice"),
        (pa.schema({"Inserted_At": pa.int8()}), [], "rename yours"),
        (pa.schema({"a": pa.duration("s")}), [], "cannot store"),
        (pa.schema([]), [], "empty"),
        (pa.schema({f"c{n}": pa.int8() for n in range(1001)}), [], "at most 1,000"),
        (COLUMNS, ["nope"], "not in the schema"),
        (COLUMNS, ["total"], "must be text"),
        (COLUMNS, ["region", "region"], "different"),
        (pa.schema({"_a": pa.int8()}), ["_a"], "names folders"),
        (Tree, [], "contains itself"),
        ({"$ref": "#"}, [], "refers to itself"),
        ({"properties": {"a": {"$ref": "other.json"}}}, [], "another document"),
        ({"properties": {"a": {"type": "text"}}}, [], "unknown type 'text'"),
        ({"type": "array"}, [], "must describe an object"),
    ],
)
def test_an_unfit_schema_is_refused_with_its_cause(schema, partition_by, cause):
    with pytest.raises(InvalidInputError, match=cause):
        define(NAME, schema, partition_by)


KEYWORDS = ["type", "properties", "items", "anyOf", "allOf", "$ref", "required", "enum", "const"]
WORDS = st.sampled_from(["object", "array", "string", "null", "#", "#/properties", "a", 1, None])
NODES = st.recursive(
    WORDS | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYWORDS, "additionalProperties"]), inner, max_size=4)
    ),
)


@given(NODES)
def test_any_json_gives_a_column_or_a_clear_refusal(node):
    with suppress(InvalidInputError):
        assert define(NAME, {"properties": {"a": node}}).columns.names == ["a"]


def test_a_refused_change_shows_every_difference():
    changed = pa.schema(
        [("order_id", pa.string()), ("total", pa.int64()), pa.field("tax", pa.int8(), False)]
    )
    with pytest.raises(ConflictError) as refusal:
        evolve(define(NAME, COLUMNS), define(NAME, changed, ["total"]))
    assert str(refusal.value).splitlines()[1:] == [
        "- region: string (removed)",
        "~ order_id: string not null -> string",
        "~ total: double -> int64",
        "+ tax: int8 not null (must be nullable)",
        "~ partition_by: [] -> ['total']",
    ]


def test_only_id_like_columns_get_blooms():
    names = ["id", "user_id", "traceId", "uuid", "paid", "valid", "monkey"]
    table = declare(define(NAME, pa.schema(dict.fromkeys(names, pa.string()))))
    assert table.profile.bloom_filters == ("insert_batch_id", *names[:4])
