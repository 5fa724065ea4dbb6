"""Faults that would give users wrong answers."""

import httpx
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from trace_platform.checks.local_server import advertised
from trace_platform.checks.sampling import sample_traces
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import with_columns
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES
from trace_platform_tests.checks.lakes import add_traffic, maintain, replace_rows
from trace_platform_tests.processes import free_port
from trace_platform_tests.spans import DAY, HOUR, MINUTE, NOON, ingest, span, trace_id

CANARY, TOKEN = "trace_spans:canary", "a-token-of-some-length"


def add_one(column):
    return lambda rows: with_columns(rows, **{column: pc.add(rows[column], 1)})


@pytest.mark.parametrize(
    "faults",
    [
        {
            "span_metrics": add_one("count"),
            "service_edges": lambda rows: pa.concat_tables([rows, rows.slice(0, 1)]),
            "trace_summaries": add_one("span_count"),
        },
        {
            "span_metrics": add_one("errors"),
            "trace_summaries": lambda rows: rows.slice(1),
            "gen_ai_spans": lambda rows: rows.slice(0, 0),
        },
    ],
)
def test_the_tampered_derived_tables_are_named_and_no_others(lake, gate, faults):
    add_traffic(lake, commits=1, traces=100)
    maintain(lake, "derive")
    for table, tamper in faults.items():
        replace_rows(lake, table, tamper)
    run = gate("matches_spans")
    for table in faults:
        run.assert_blocked_by(f"{table}:matches_spans", "disagrees with the spans", "rebuild")
    assert len(run.having("failed", "error")) == len(faults)


def test_late_repeated_and_underived_spans_are_no_disagreement(lake, gate):
    trace, midnight = trace_id(1), NOON + 12 * HOUR
    child = span(trace, id=2, parent=1, service="bank", start=midnight + MINUTE)
    names = [span(trace_id(n), name=f"n{n}") for n in range(2, 2 * MAX_SPAN_NAMES)]
    batches = [[child], names[:600], [span(trace, id=1, start=midnight - 1), child], names[300:]]
    for batch in batches:
        ingest(lake, batch)
        maintain(lake, "derive")
    ingest(lake, [span(trace, id=3, parent=2, start=NOON - DAY)])
    maintain(lake, "compact")
    run = gate("matches_spans", "fast_path")
    run.assert_clean()
    assert run["span_metrics:matches_spans"]["figures"]["slices"] == 3


def test_a_large_lake_is_sampled_and_a_fault_throughout_is_still_found(lake, gate, configure):
    for hour in range(3):
        starts = [NOON + hour * HOUR + n * MINUTE // 10 for n in range(300)]
        ingest(lake, [span(trace_id(start), start=start) for start in starts])
    maintain(lake, "derive")
    configure(gate_sample_spans=100)
    run = gate("matches_spans")
    run.assert_clean()
    assert 0 < run["trace_summaries:matches_spans"]["figures"]["rows_compared"] < 300

    replace_rows(lake, "trace_summaries", add_one("span_count"))
    replace_rows(lake, "span_metrics", add_one("count"))
    assert len(gate("matches_spans").having("failed")) == 2


def test_every_derived_table_is_compared(lake, gate):
    assert {check["asset"] for check in gate("matches_spans").report["checks"]} == {
        *DERIVATIONS,
        "attribute_index",
    }


@pytest.mark.parametrize("sample_files", [2, 200])
@pytest.mark.parametrize(
    ("lost", "fault"),
    [("true", "a lookup does not find it"), ("key % 2 = 0", "1 spans by fast path and 2")],
)
def test_bounds_that_hide_spans_are_found(lake, gate, configure, sample_files, lost, fault):
    configure(gate_sample_files=sample_files)
    for hour in (0, 1):
        ingest(lake, [span(trace_id(1), start=NOON + hour * HOUR)])
    ingest(lake, [span(trace_id(2), start=NOON + DAY + HOUR)])
    gate("fast_path").assert_clean()
    with lake.database.connection() as connection:
        connection.execute(f"DELETE FROM trace_bounds WHERE {lost}")
    run = gate("fast_path")
    run.assert_blocked_by("trace_spans:fast_path", "rebuild")
    assert any(fault in each["fault"] for each in run["trace_spans:fast_path"]["offences"])


def test_the_canary_goes_through_a_server_and_users_do_not_see_it(client, gate, configure):
    configure(gate_server_url=client.base_url)
    run = gate(CANARY)
    run.assert_clean()
    assert "read back" in run[CANARY]["detail"]
    assert client.platform.lake.catalog.snapshot("trace_spans").row_count == 1

    always = {"start": "1970-01-01", "end": "now"}
    for _ in ("before deriving", "after"):
        assert client.get("/v1/traces", params=always).json()["traces"] == []
        rows = client.get("/v1/stats/spans", params=always).json()["rows"]
        assert not any(row["count"] for row in rows)
        assert "canary" not in client.get("/api/services").raise_for_status().text
        maintain(client.platform.lake, "derive")
    gate("matches_spans", "freshness", "live_*").assert_clean()


def test_the_canary_finds_the_server_of_up_and_only_for_its_lake(serve, gate, configure, tmp_path):
    client = serve(admin_tokens=TOKEN)
    configure(admin_tokens=TOKEN)
    (tmp_path / "home").mkdir(exist_ok=True)
    with advertised(client.platform.settings, str(client.base_url)):
        gate(CANARY).assert_passed(CANARY)
        configure(lake_url=tmp_path / "another")
        assert gate(CANARY)[CANARY]["status"] == "skipped"


def test_a_server_on_another_lake_is_no_first_deployment(client, gate, configure, tmp_path):
    configure(gate_server_url=client.base_url, lake_url=tmp_path / "typo", postgres_schema="typo")
    gate(CANARY).assert_blocked_by(CANARY, "to another lake")


@pytest.mark.parametrize(
    ("commits", "traces", "size"), [(1, 40, 12), (7, 3, 12), (20, 1, 12), (2, 2, 4)]
)
def test_as_many_traces_are_sampled_as_the_setting_says(lake, gate, commits, traces, size):
    for commit in range(commits):
        ingest(lake, [span(trace_id((commit, n)), id=i) for n in range(traces) for i in (1, 2)])
    assert gate("fast_path")["trace_spans:fast_path"]["figures"]["sample_size"] == size


def test_a_sample_is_filled_from_other_files_when_the_first_share_their_traces(connect):
    lake = connect(gate_sample_traces=2).lake
    ingest(lake, [span(trace_id("rare"))])
    for number in range(8):
        ingest(lake, [span(trace_id("long"), id=number + 1)])
    assert {len(sample_traces(lake)) for _ in range(10)} == {2}


def test_a_canary_that_the_server_refuses_blocks(serve, gate, configure):
    configure(gate_server_url=serve(admin_tokens=TOKEN).base_url)
    gate(CANARY).assert_blocked_by(CANARY, "401", "TRACE_PLATFORM_GATE_TOKEN")
    configure(gate_token=TOKEN)
    gate(CANARY).assert_clean()


def test_a_canary_that_comes_back_changed_blocks(client, gate, configure, monkeypatch):
    configure(gate_server_url=client.base_url)
    monkeypatch.setattr("trace_platform.query.traces.otlp.resource_spans", lambda spans: [])
    gate(CANARY).assert_blocked_by(CANARY, "came back changed")


def test_an_unreachable_server_blocks_only_while_one_should_be_running(
    lake, connect, gate, configure
):
    assert gate(CANARY)[CANARY]["status"] == "skipped"
    configure(gate_server_url=f"http://127.0.0.1:{free_port()}")
    gate(CANARY).assert_warned_by(CANARY, "no server runs")
    connect("server")
    gate(CANARY).assert_blocked_by(CANARY, "got no answer", httpx.ConnectError.__name__)
