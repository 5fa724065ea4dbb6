import base64
import csv
import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from trace_platform.datasets.tabular import ReadOptions, read_records, read_rows
from trace_platform.errors import InvalidInputError, TooLargeError
from trace_platform_tests.ingest.files.mutations import damaged_bytes, damaged_document, fuzzing

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        ("name", pa.string()),
        ("ok", pa.bool_()),
        ("score", pa.float64()),
        ("weight", pa.float32()),
        ("price", pa.decimal128(30, 2)),
        ("day", pa.date32()),
        ("at", pa.timestamp("us", "UTC")),
        ("blob", pa.binary()),
        ("tags", pa.list_(pa.field("element", pa.string()))),
        ("owner", pa.struct([pa.field("age", pa.int16(), nullable=False), ("city", pa.string())])),
        ("counts", pa.map_(pa.string(), pa.int32())),
    ]
)
FULL = {
    "id": 2**63 - 1,
    "name": 'café, "x"\ny',
    "ok": True,
    "score": 0.1,
    "weight": 0.5,
    "price": Decimal("1234567890123456789012.25"),
    "day": date(2024, 2, 1),
    "at": datetime(2024, 2, 1, 9, 30, 0, 1, UTC),
    "blob": b"\0\xff",
    "tags": ["a", None],
    "owner": {"age": 3, "city": None},
    "counts": {"a": 1, "b": None},
}
ROWS = [FULL, {"id": 2}, {"id": 3, "tags": [], "counts": {}}]
TABLE = pa.Table.from_pylist(ROWS, SCHEMA)
PEOPLE = pa.schema([pa.field("user_id", pa.int32(), nullable=False), ("name", pa.string())])


def as_text(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, dict | list) else str(value)


def dumps(value):
    return json.dumps(value, default=as_text).encode()


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def ipc(table, new=pa.ipc.new_stream, compression=None):
    def write(sink):
        options = pa.ipc.IpcWriteOptions(compression=compression)
        with new(sink, table.schema, options=options) as writer:
            writer.write_table(table)

    return written(write)


def parquet(table, **options):
    return written(lambda sink: pq.write_table(table, sink, **options))


def as_csv():
    writer = csv.DictWriter(buffer := io.StringIO(), SCHEMA.names)
    writer.writeheader()
    writer.writerows({key: as_text(value) for key, value in row.items()} for row in ROWS)
    return buffer.getvalue().encode()


FILES = {
    "array": dumps(ROWS),
    "bare decimal": dumps(ROWS).replace(b'"%s"' % (p := str(FULL["price"]).encode()), p),
    "lines": b"\r\n\r\n".join(map(dumps, ROWS)),
    "envelope": dumps({"rows": ROWS, "truncated": False}),
    "csv": as_csv(),
    "stream": ipc(TABLE),
    "file": ipc(TABLE, pa.ipc.new_file, "zstd"),
    "parquet": parquet(TABLE, row_group_size=2),
    "polars parquet": written(pl.from_arrow(TABLE).write_parquet),
    "polars file": written(pl.from_arrow(TABLE).write_ipc),
    "polars stream": written(pl.from_arrow(TABLE).write_ipc_stream),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_table(kind, pack):
    table = read_rows(pack(FILES[kind]), SCHEMA)
    assert table.schema == SCHEMA
    assert pq.read_table(io.BytesIO(parquet(table))).to_pylist() == TABLE.to_pylist()


@pytest.mark.parametrize(
    "data", [b"[]", b'{"rows": []}', b"id\n", ipc(TABLE[:0]), parquet(TABLE[:0])]
)
def test_no_rows_give_an_empty_table(data):
    assert read_rows(data, SCHEMA) == SCHEMA.empty_table()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": None}, "'id': a value is required"),
        ({"id": 1.5}, "'id': 1.5 does not fit int64"),
        ({"id": 2**63}, "'id': 9223372036854775808 does not fit int64"),
        ({"id": True}, "'id': expected a number"),
        ({"ID": 1}, "'id': given twice"),
        ({"nmae": "x"}, "'nmae': unknown column; the schema has 'id', 'name'"),
        ({"name": 5}, "'name': expected text, found 5"),
        ({"ok": "maybe"}, "'ok': expected true or false"),
        ({"score": 2**53 + 1}, "'score': .* without loss"),
        ({"weight": 0.123456789012}, "'weight': .* without loss"),
        ({"price": 0.001}, "'price': 0.001 does not fit"),
        ({"blob": "!"}, "'blob': expected base64"),
        ({"tags": ["a", 2]}, r"'tags\[1\]': expected text"),
        ({"tags": "a"}, "'tags': expected an array"),
        ({"owner": {}}, "'owner.age': a value is required"),
        ({"owner": {"age": 1, "x": 1}}, "'owner.x': unknown column"),
        ({"counts": {"a": "many"}}, r"'counts\[0\]': 'many' is not a number"),
    ],
)
def test_an_error_names_row_and_column(row, message):
    data = dumps(FULL) + b"\n\n" + dumps({"id": 1} | row)
    with pytest.raises(InvalidInputError, match=rf"^Row 2 \(line 3\), column {message}"):
        read_rows(data, SCHEMA)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("id", pa.array([1, 2**63], pa.uint64()), "does not fit"),
        ("id", pa.array([1.0, 1.5]), "does not fit"),
        ("at", pa.array([1000, 1001], pa.timestamp("ns")), "finer than a microsecond"),
        ("at", pa.array([0, 2**62], pa.timestamp("us", "UTC")), "not a date or time"),
        ("day", pa.array([0, 3600], pa.timestamp("s")), "time of day"),
        ("day", pa.array([0, 2**31 - 1], pa.date32()), "not a date or time"),
        ("tags", pa.array([None, 2**62], pa.duration("s")), "cannot be read"),
        ("owner", pa.array([None, {"age": 2**20}]), "does not fit"),
        ("ok", pa.array(["yes", "eh"]).dictionary_encode(), "true or false"),
    ],
)
def test_a_lossy_cast_of_an_arrow_column_names_its_row(name, values, message):
    with pytest.raises(InvalidInputError, match=f"^Row 2, column '{name}.*{message}"):
        read_rows(ipc(pa.table({"id": [1, 2]} | {name: values})), SCHEMA)


def test_a_column_named_rows_is_not_an_envelope():
    schema = pa.schema({"rows": pa.list_(pa.int8())})
    assert read_rows(b'{"rows": [1]}', schema).to_pylist() == [{"rows": [1]}]


def test_unknown_columns_may_be_ignored():
    options = ReadOptions(ignore_unknown_columns=True)
    assert read_rows(b",user_id,x\n0,1,2\n", PEOPLE, options)["user_id"].to_pylist() == [1]


SAVED_CSV = {
    "semicolons": "user_id;name\n1;Zoë\n2;Al\n",
    "tabs": "user_id\tname\r1\tZoë\r2\tAl",
    "hint": "sep=:\r\nuser_id:name\r\n1:Zoë\r\n2:Al\r\n",
    "title": '"Q1" export\n\nuser_id|name\n1|Zoë\n2|Al\n',
    "padded title": "Export,\n,\nuser_id,name\n1,Zoë\n,\n \n2,Al\n\n",
    "trailing separators": "user_id,name,\n1,Zoë,\n2,Al,\n",
    "spaces": 'user_id, name\n1, "Zoë"\n2, Al\n',
    "joined": "user_id,name\n1,Zoë\nuser_id,name\n2,Al\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("kind", SAVED_CSV)
def test_csv_as_people_save_it(kind, encoding):
    data = SAVED_CSV[kind].encode(encoding)
    assert read_rows(data, PEOPLE).to_pydict() == {"user_id": [1, 2], "name": ["Zoë", "Al"]}
    assert read_records(data) == [{"user_id": "1", "name": "Zoë"}, {"user_id": "2", "name": "Al"}]


def test_a_header_is_found_by_its_names_in_any_style_or_by_its_line():
    data = b"By,me\nName,User ID\nAl,2\n"
    assert read_rows(data, PEOPLE).to_pylist() == [{"user_id": 2, "name": "Al"}]
    assert read_records(data, ReadOptions(header_line=2)) == [{"Name": "Al", "User ID": "2"}]


def test_a_cell_may_be_long():
    assert read_records(b"a,b\n1," + b"x" * 2**21)[0]["b"] == "x" * 2**21


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b'user_id\tname\n""x', r"'\\t' expected"),
        (b"1", "The header, column '1': unknown column"),
        (b'user_id,name\n1,"a\nb"\nx,c\n', r"Row 2 \(line 4\), column 'user_id'"),
        (b"user_id,name\n1,a,b\n", "Line 2 has 3 values"),
        (b"user_id,name\n1,a\n2\n", "Line 3 has 1 values"),
        (b'user_id,name\n1,"a\n2,b\n', "Line 2 is not valid CSV"),
        (b"user_id,user_id\n1,2\n", "twice"),
        (b",user_id\n0,1\n", "column 1, which has no name"),
        (b"user_id,name\n1,\xc3\xa9\n2,\xe9\n", "Line 3 is not valid utf-8"),
        (b'{"user_id": 1}\n{"user_id": }', "line 2"),
        (b"[1]", "Row 1: expected an object"),
        (b"[" * 100_000, "nested too deeply"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        (b"\0\1\2\3", "not JSON, CSV"),
        (FILES["parquet"][:-9], "Parquet data is damaged"),
        (FILES["file"][:-9], "Arrow data is damaged"),
        (FILES["file"][:8] + bytes(4000) + FILES["file"][8:], "Arrow data is damaged"),
        (gzip.compress(b"user_id\n1\n")[:-4], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read_rows(data, PEOPLE)


LINES = '{"user_id": 1, "name": "a, b"}\n{"user_id": 2, "name": "```"}\n'
ARRAY = json.dumps([json.loads(line) for line in LINES.splitlines()], indent=2)


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{ARRAY}\n```",
        f"\r\n~~~\r\n{LINES}~~~\r\n",
        f"# People, by me\n{LINES}# The end",
        f"/* People,\nby me */\n// Once more\n```jsonl\n{LINES}```\n",
    ],
)
def test_json_is_read_within_a_fence_and_among_comments(text):
    assert read_records(text.encode()) == json.loads(ARRAY)
    assert read_rows(text.encode(), PEOPLE).to_pylist() == json.loads(ARRAY)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"Sure, here they are:\n```json\n{ARRAY}\n```", "Line 2 .* fence"),
        ("```\nuser_id\n1\n```", "Line 1 .* fence"),
        ("```csv\nq,a\n1,2\n```", "Line 1 .* fence"),
        ('Sure, here:\n{"q": 1, "a": 2}\n{"q": 3, "a": 4}', "Line 2 .* JSON below other text"),
        (f"People\n{ARRAY}", "Line 2 .* JSON below other text"),
        ("- q: One, two\n  a: Three, four\n", "YAML"),
        ("# Cases\nscenarios:\n  - q: |\n      One\n", "YAML"),
        ("---\nq: One\n", "YAML"),
        ("q: One, two\na: Three, four\n", "YAML"),
        ("| q | a |\n|---|---|\n| 1 | 2 |", "Markdown table"),
        ("<?xml version='1.0'?>\n<q>1</q>", "XML"),
        ("# By me, today\nq,a\n1,2", "a comment"),
        ("Capital of France?\nTwo and two?", "neither JSON nor a CSV header"),
    ],
)
def test_other_formats_do_not_pass_for_csv(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_records(text.encode())
    with pytest.raises(InvalidInputError, match=cause):
        read_rows(text.encode(), PEOPLE, ReadOptions(ignore_unknown_columns=True))


def test_one_column_is_read_under_a_name_or_when_the_file_is_said_to_be_csv():
    cell = "Fix:\n```\n- a: b\n```"
    assert read_records(f'question\n"{cell}"'.encode()) == [{"question": cell}]
    assert read_records(b"Why not?\nSo", ReadOptions(delimiter=",")) == [{"Why not?": "So"}]


REPEATED = pa.table({"name": pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 5000])})
LONG = pa.table({"name": ["x" * 2_000_000]})
BOMBS = {
    "gzip": gzip.compress(bytes(2_000_000)),
    "zstd": zstandard.compress(bytes(2_000_000)),
    "parquet pages": parquet(LONG, compression="zstd"),
    "parquet dictionary": parquet(REPEATED, store_schema=False),
    "parquet fixed size": parquet(
        pa.table({"name": pa.array([b"x" * 5000] * 1000, pa.binary(5000))})
    ),
    "arrow dictionary": ipc(REPEATED),
    "arrow stream": ipc(LONG, compression="zstd"),
    "arrow file": ipc(LONG, pa.ipc.new_file, "lz4"),
    "arrow nulls": ipc(pa.table({"name": pa.nulls(2_000_000)})),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_small_file_that_expands_past_the_limit_is_refused(kind):
    assert len(BOMBS[kind]) < 100_000
    with pytest.raises(TooLargeError):
        read_rows(BOMBS[kind], PEOPLE, ReadOptions(max_bytes=1_000_000))


@pytest.mark.parametrize("kind", FILES)
def test_rows_are_limited(kind):
    with pytest.raises(TooLargeError, match="more than 2 rows"):
        read_rows(FILES[kind], SCHEMA, ReadOptions(max_rows=2))


def test_records_keep_their_values_and_lose_their_envelope():
    records = [{"rows": [{"a": 1}], "q": 2**70}, {"q": None}]
    for data in (dumps(records), b"\n".join(map(dumps, records)), dumps({"scenarios": records})):
        assert read_records(data) == records
    with pytest.raises(InvalidInputError, match="more than 64 levels"):
        read_records(b'{"a":' * 65 + b"1" + b"}" * 65)


@fuzzing
@given(
    damaged_bytes(list(FILES.values()))
    | damaged_document([json.loads(FILES["array"])]).map(dumps)
    | st.text('id,;"\n 1', max_size=20).map(str.encode)
)
def test_a_damaged_file_gives_a_valid_table_or_a_printable_error(data):
    try:
        read_rows(data, SCHEMA).validate(full=True)
        message = repr(read_records(data))
    except (InvalidInputError, TooLargeError) as error:
        message = str(error)
    assert message.isprintable()
