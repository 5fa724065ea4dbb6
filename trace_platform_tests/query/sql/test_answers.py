import csv
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from trace_platform.query.sql.statement import CHANGING_WORDS
from trace_platform.tables import TABLES
from trace_platform_tests.datasets import orders
from trace_platform_tests.query.sql.sample import ask, fill, rows
from trace_platform_tests.spans import ingest, span, trace_id

ARROW = "application/vnd.apache.arrow.stream"


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_spans_join_a_dataset_by_an_attribute(place, request, serve):
    if place == "s3":
        request.getfixturevalue("on_s3")
    fill((client := serve()).platform.lake)
    response = ask(
        client,
        """SELECT o.region, count(*) AS spans, sum(o.total) AS total
           FROM trace_spans s JOIN shop.sales.orders o ON s.attributes['order'] = o.order_id
           GROUP BY 1 ORDER BY 1""",
    )
    assert response.json() == {
        "rows": [
            {"region": "north", "spans": 2, "total": 6},
            {"region": "south", "spans": 1, "total": None},
        ],
        "truncated": False,
        "columns": ["region", "spans", "total"],
    }
    assert re.search("execute;dur=.*total;dur=", response.headers["Server-Timing"])


def test_every_table_can_be_read_whole_and_is_listed(platform):
    fill(platform.lake)
    listed = rows(
        platform,
        """SELECT concat_ws('.', table_catalog, table_schema, table_name) AS name, count(*) AS n
           FROM information_schema.columns GROUP BY 1""",
    )
    assert len(listed) == 2 * len(TABLES) + 1
    assert {"name": orders.NAME, "n": 7} in listed
    read = {each["name"]: len(rows(platform, f"SELECT * FROM {each['name']}")) for each in listed}
    assert read["trace_platform.public.trace_summaries"] == 3
    assert sum(count for name, count in read.items() if ".public." not in name) == sum(
        handle.snapshot.row_count for handle in platform.lake.catalog.handles.values()
    )


def test_parameters_are_values_and_never_sql(platform):
    fill(platform.lake)
    text = "SELECT order_id FROM shop.sales.orders WHERE region = $1 AND total > $2"
    assert rows(platform, text, ["north", 2]) == [{"order_id": "c"}]
    assert rows(platform, text, ["x' OR '1'='1", 0]) == []
    named = {"ids": [trace_id("a"), trace_id("c")], "since": "2025-03-11T00:00:00Z", "no": None}
    text = """SELECT count(*) AS n, $no IS NULL AS missing FROM trace_spans
              WHERE trace_id = ANY($ids) AND start_time >= $since"""
    assert rows(platform, text, named) == [{"n": 2, "missing": True}]


def test_values_of_every_kind_become_json(client):
    expected = {
        "timestamp '2025-01-02 03:04:05.000000006'": "2025-01-02T03:04:05.000000006Z",
        "[timestamp '2025-01-02 03:04:00+01:00', NULL]": ["2025-01-02T02:04:00Z", None],
        "map(['k'], [date '2025-01-02'])": {"k": "2025-01-02"},
        "{'at': time '01:02:00'}": {"at": "01:02:00"},
        "interval '1 day 1.5 seconds'": "P1DT1.5S",
        "timestamp '2025-01-01 00:00:00' - timestamp '2025-01-01 00:00:10'": "PT-10S",
        "'nan'::double": None,
        "1.25::decimal(5, 2)": 1.25,
        "'a'::bytea": "YQ==",
        "18446744073709551615": 2**64 - 1,
        "arrow_cast('v', 'Utf8View')": "v",
    }
    selected = ", ".join(f"{value} AS c{n}" for n, value in enumerate(expected))
    [row] = ask(client, f"SELECT {selected}").json()["rows"]
    assert list(row.values()) == list(expected.values())


def test_columns_of_one_name_are_all_kept(platform):
    text = "SELECT a.x, b.x, 3 AS x_2 FROM (SELECT 1 AS x) a, (SELECT 2 AS x) b"
    assert rows(platform, text) == [{"x": 1, "x_3": 2, "x_2": 3}]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(client):
    text = """SELECT $1 AS "=a", $2 AS b, -5 AS c, NULL AS d, [1, 2] AS e, true AS f, $3 AS g"""
    response = ask(client, text, accept="text/csv", parameters=["=1+1", " @x", 'a,"b"\nc'])
    assert response.headers["Content-Type"].startswith("text/csv")
    assert list(csv.reader(io.StringIO(response.text))) == [
        ["'=a", *"bcdefg"],
        ["'=1+1", "' @x", "-5", "", "[1,2]", "true", 'a,"b"\nc'],
    ]


def test_arrow_keeps_types_and_says_when_it_is_cut_short(client):
    fill(client.platform.lake)
    text = "SELECT start_time, attributes FROM trace_spans ORDER BY 1 DESC"
    response = ask(client, text, accept=f"text/csv;q=0.5, {ARROW}", max_rows=2)
    table = pa.ipc.open_stream(response.content).read_all()
    assert table.schema.types == [pa.timestamp("us", "UTC"), pa.map_(pa.string(), pa.string())]
    assert [moment.day for moment in table["start_time"].to_pylist()] == [12, 12]
    assert response.headers["Sql-Truncated"] == "true"
    assert ask(client, text, max_rows=6).json()["truncated"] is False
    empty = ask(client, "SELECT span_id FROM trace_spans WHERE false", accept=ARROW)
    assert pa.ipc.open_stream(empty.content).schema.names == ["span_id"]


def test_a_repeat_comes_from_the_cache_until_a_table_that_it_reads_changes(client):
    fill(lake := client.platform.lake)

    def counted(service):
        text = "SELECT count(*) AS n FROM trace_spans WHERE service_name = $1"
        response = ask(client, text, parameters=[service])
        return response.json()["rows"][0]["n"], "execute" in response.headers["Server-Timing"]

    assert [counted("db"), counted("db"), counted("no")] == [(3, True), (3, False), (0, True)]
    orders.add(lake)
    assert counted("db") == (3, False)
    ingest(lake, [span(trace_id("d"), service="db")])
    assert counted("db") == (4, True)


def test_twins_sent_at_once_are_computed_once(client):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(ask, [client] * 6, ["SELECT sum(value) AS n FROM range(5)"] * 6))
    assert [answer.json()["rows"] for answer in answers] == [[{"n": 10}]] * 6
    assert sum("execute" in answer.headers["Server-Timing"] for answer in answers) == 1


def test_a_statement_that_can_change_by_itself_is_never_cached(platform):
    for text in ("SELECT NOW()", 'SELECT "random"()', "SELECT uuid()"):
        assert rows(platform, text) != rows(platform, text)
    text = "SELECT routine_name AS name FROM information_schema.routines WHERE NOT is_deterministic"
    steady_here = {"generate_series", "range", "input_file_name", "file_row_index"}
    assert {row["name"] for row in rows(platform, text)} - steady_here <= CHANGING_WORDS


def test_the_command_prints_each_format(deployment, lake):
    fill(lake)
    text = "SELECT order_id, $note AS note FROM shop.sales.orders WHERE total > $least"
    arguments = ("sql", text, "-p", "least:=2", "-p", "note=\x1b[31m")
    assert json.loads(deployment.run(*arguments, "--json").stdout)["rows"] == [
        {"order_id": "c", "note": "\x1b[31m"}
    ]
    assert "\\x1b[31m" in deployment.run(*arguments).stdout
    piped = "SELECT order_id FROM shop.sales.orders ORDER BY 1"
    done = deployment.run("sql", "-", "--format", "csv", "--max-rows", 1, stdin=piped)
    assert (done.stdout.split(), "cut short" in done.stderr) == (["order_id", "a"], True)
    assert "read-only" in deployment.run("sql", "DROP TABLE trace_spans", expect=1).stderr
