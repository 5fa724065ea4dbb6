import random
import re
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from datafusion import SessionContext
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.datasets.inserts import insert
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.query.sql.messages import to_stream
from trace_platform.query.sql.output import plain_rows
from trace_platform_tests.datasets import orders
from trace_platform_tests.query.sql.sample import ask, fill, rows
from trace_platform_tests.spans import trace_id

COUNT = "SELECT count(*) AS n FROM"
FILES_READ = {
    f"{COUNT} trace_spans": (6, 3),
    f"{COUNT} trace_spans WHERE trace_id = '{trace_id('b')}'": (2, 1),
    f"{COUNT} trace_spans WHERE trace_id IN ('{trace_id('a')}', '{trace_id('b')}', 'x')": (4, 2),
    f"{COUNT} trace_spans WHERE partition_date = '2025-03-12'": (2, 1),
    f"{COUNT} trace_spans WHERE start_time < timestamp '2025-03-11 00:00:00'": (2, 1),
    f"{COUNT} trace_spans WHERE start_time > now() - interval '1 hour'": (0, 0),
    f"{COUNT} trace_spans WHERE start_time < '2025-03-11' OR partition_date > '2025-03-11'": (4, 2),
    f"{COUNT} (SELECT span_id FROM trace_spans LIMIT 2)": (2, 1),
    f"SELECT ({COUNT} trace_spans WHERE partition_date = '2025-03-12') AS n": (2, 1),
    f"{COUNT} trace_spans a JOIN trace_spans b ON a.span_id = b.parent_span_id "
    f"AND a.trace_id = b.trace_id WHERE a.trace_id = '{trace_id('a')}'": (1, 2),
    f"{COUNT} trace_spans WHERE partition_date = '2025-03-12' AND duration_ns > "
    "(SELECT avg(duration_ns) FROM trace_spans WHERE partition_date = '2025-03-12')": (1, 2),
    f"{COUNT} shop.sales.orders WHERE region = 'south'": (1, 1),
    f"{COUNT} shop.sales.orders WHERE order_id = 'c'": (1, 1),
}


def test_filters_leave_files_unread(client):
    fill(client.platform.lake)
    answers = {text: ask(client, text, explain=True).json() for text in FILES_READ}
    found = {text: (a["rows"][0]["n"], a["explain"]["files"]) for text, a in answers.items()}
    assert found == FILES_READ


def test_an_attribute_is_tested_and_grouped_by_from_the_index_alone(client):
    fill(client.platform.lake)
    list(run_tasks(client.platform.lake, "all", "trace_spans", TaskOptions(thorough=True)))
    list(run_tasks(client.platform.lake, "index", None, TaskOptions(thorough=True)))
    counts = {
        f"{COUNT} trace_spans WHERE attributes['http.route'] = '/day/1'": [1],
        f"{COUNT} trace_spans GROUP BY attributes['order'] ORDER BY 1": [1, 1, 1, 3],
    }
    for text, expected in counts.items():
        answer = ask(client, text, explain=True).json()
        [read] = answer["explain"]["span_reads"]
        assert [row["n"] for row in answer["rows"]] == expected
        assert (read["files_scanned"], read["spans_from_index"]) == (0, sum(expected))


def test_a_lookup_on_s3_takes_a_footer_and_a_range_and_then_nothing(on_s3, connect, proxy):
    fill(connect().lake)
    platform = connect(result_cache_size=0)
    for requests in (2, 0):
        proxy.reset()
        found = rows(platform, "SELECT * FROM trace_spans WHERE trace_id = $1", [trace_id("b")])
        assert (len(found), proxy.counts().total) == (2, requests)


def test_the_plan_that_gives_the_filters_has_the_same_now_as_the_one_that_runs(client):
    answer = ask(client, "SELECT now()::bigint AS at", explain=True).json()
    assert re.search(rf"\b{answer['rows'][0]['at']}\b", "".join(answer["explain"]["plan"]))


LITERALS = {
    "n": ["-1", "0", "2", "5", "2.5", "9223372036854775807", "NULL"],
    "part": ["0", "1", "-1"],
    "day": ["'2025-01-02'", "date '2025-01-04'"],
    "at": ["'2025-01-03T00:00:00Z'", "timestamp '2025-01-02 00:00:00.0000005'"],
    "item_id": ["''", "'a'", "'c'", "'é'", "'zz'", "NULL"],
    "area": ["'x'", "'y'", "''"],
    "ratio": ["0.5", "'nan'::double"],
    "tags['k']": ["'a'", "'b'"],
    "commit_version": ["1", "3"],
}


@st.composite
def comparisons(draw):
    column = draw(st.sampled_from(list(LITERALS)))
    values = draw(st.lists(st.sampled_from(LITERALS[column]), min_size=2, max_size=5))
    operator = draw(st.sampled_from(["=", "<", "<=", ">", ">=", "<>"]))
    forms = [
        f"{column} {operator} {values[0]}",
        f"{values[0]} {operator} {column}",
        f"{column} IN ({', '.join(values)})",
        f"{column} NOT IN ({', '.join(values)})",
        f"{column} BETWEEN {values[0]} AND {values[1]}",
        f"{column} IS NULL",
    ]
    return draw(st.sampled_from(forms))


CONDITIONS = st.recursive(
    comparisons(),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
        | st.builds("NOT ({})".format, inner)
    ),
    max_leaves=4,
)
SHAPES = [
    "SELECT serial FROM {t} WHERE {a}",
    "SELECT serial FROM {t} WHERE {a} UNION ALL SELECT serial FROM {t} WHERE {b}",
    "SELECT serial FROM (SELECT * FROM {t} ORDER BY serial LIMIT 20 OFFSET 5) WHERE {a}",
    "SELECT count(*) AS serial FROM (SELECT * FROM {t} WHERE {a} LIMIT 7 OFFSET 3)",
    "SELECT count(*) AS serial FROM (SELECT * FROM {t} LIMIT 50 OFFSET 20)",
    "SELECT serial FROM (SELECT * EXCLUDE (n, part), part AS n, n AS part FROM {t}) WHERE {a}",
    "SELECT l.serial FROM (SELECT * FROM {t} WHERE {a}) l "
    "LEFT JOIN (SELECT * FROM {t} WHERE {b}) r ON l.n = r.n",
    "SELECT serial FROM {t} WHERE {a} AND serial > (SELECT avg(serial) FROM {t} WHERE {b})",
    # A subquery that Python cannot reach, with the columns of a scan that it can.
    "SELECT serial + CASE WHEN serial > 0 THEN (SELECT sum(serial) FROM {t}) END AS serial "
    "FROM {t} WHERE serial > 40",
]


@pytest.fixture
def reference(lake):
    """DataFusion over every row of a dataset of many small files, in memory."""
    chance, schema = random.Random(1), None
    for number in range(6):
        pick, day = chance.choice, timedelta(days=number)
        table = pa.table(
            {
                "serial": range(number * 10, number * 10 + 10),
                "n": [pick([None, number, number - 1]) for _ in range(10)],
                "part": pa.array([pick([None, 0, -1]) for _ in range(10)], pa.int8()),
                "day": [pick([None, date(2025, 1, 1) + day]) for _ in range(10)],
                "at": [pick([None, datetime(2025, 1, 1, tzinfo=UTC) + day]) for _ in range(10)],
                "item_id": [pick([None, "", "abcéde"[number]]) for _ in range(10)],
                "area": pa.array([[None, "x", "y"][number % 3]] * 10, pa.string()),
                "ratio": [pick([None, 0.5, float("nan")]) for _ in range(10)],
                "tags": pa.array(
                    [pick([None, {}, {"k": "ab"[number % 2]}]) for _ in range(10)],
                    pa.map_(pa.string(), pa.string()),
                ),
            }
        )
        schema = schema or orders.make(lake, table.schema, ["part", "area"]).table.schema
        insert(lake.datasets, orders.NAME, to_stream(table).to_pybytes())
    context = SessionContext()
    every_row = lake.scanner.scan(lake.catalog.snapshot(orders.TABLE), columns=schema.names)
    context.register_record_batches("whole", [every_row.combine_chunks().to_batches()])
    return context


def test_pushed_filters_never_change_an_answer(platform, reference):
    @settings(max_examples=15)
    @given(CONDITIONS, CONDITIONS)
    def agrees(first, second):
        for shape in SHAPES:
            ours, whole = (
                f"SELECT * FROM ({shape.format(t=table, a=first, b=second)}) ORDER BY 1"
                for table in (orders.NAME, "whole")
            )
            assert rows(platform, ours) == plain_rows(reference.sql(whole).to_arrow_table()), ours

    agrees()
