"""SQL sees what the API sees, and `stored` what is in the files."""

import pytest

from trace_platform.derive.engine.watermarks import invalidation_markers
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.query.sql.execution import _context, _register
from trace_platform.query.sql.messages import Source
from trace_platform.query.sql.pushdown import narrowed_scans
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform_tests.query.sql.sample import rows
from trace_platform_tests.spans import DAY, MINUTE, NOON, ingest, span, trace_id

CALL = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10}


def maintain(lake, task):
    list(run_tasks(lake, task, None, TaskOptions(thorough=True)))


def test_a_span_sent_twice_counts_once_but_is_stored_twice(platform):
    sent = [span(trace_id("a"), id=1, attributes={"k": "v"})]
    ingest(platform.lake, sent)
    ingest(platform.lake, [*sent, span(trace_id("a"), id=1, attributes={"k": "other"})])
    counts = """SELECT (SELECT count(*) FROM trace_spans) AS spans,
        (SELECT count(*) FROM trace_spans WHERE attributes['k'] = 'v') AS matching,
        (SELECT count(*) FROM stored.trace_spans) AS stored"""
    assert rows(platform, counts) == [{"spans": 2, "matching": 1, "stored": 3}]
    assert len(rows(platform, "SELECT span_id FROM trace_spans LIMIT 3")) == 2


def test_derived_tables_show_now_what_they_will_hold_once_derived(platform):
    def contents(schema):
        found = {}
        for name, derivation in DERIVATIONS.items():
            table = derivation.table
            if derivation.additive:
                key = ", ".join([*table.maintenance.key, "partition_date"])
                text = f"SELECT {key}, sum(count) n FROM {schema}.{name} GROUP BY {key} HAVING n<>0"
            else:
                text = f"SELECT trace_id, {table.time_column}, partition_date FROM {schema}.{name}"
            found[name] = sorted(map(str, rows(platform, text)))
        return found

    lake = platform.lake
    early = {"parent": 1, "service": "model", "attributes": CALL, "start": NOON + 5 * MINUTE}
    ingest(lake, [span(trace_id("a"), id=2, **early), span(trace_id("gone"), start=NOON - 3 * DAY)])
    maintain(lake, "derive")
    ingest(lake, [span(trace_id("a"), id=1, start=NOON), span(trace_id("b"), id=2, **early)])
    handle, day = lake.catalog.handle(TRACE_SPANS), NOON // DAY - 3
    expired = list(handle.snapshot.partitions[day].files.values())
    handle.commit(
        CommitRequest(
            operation="DELETE", remove=expired, version_markers=invalidation_markers([day])
        )
    )

    current = contents("public")
    assert len(current["gen_ai_spans"]) == len(current["trace_summaries"]) == 2
    assert rows(platform, "SELECT count(*) AS n FROM stored.gen_ai_spans") == [{"n": 1}]
    hour = "grain = 'hour/total' AND time <= timestamp '2025-03-10 12:00:00'"
    assert rows(platform, f"SELECT sum(count) AS n FROM span_metrics WHERE {hour}") == [{"n": 3}]
    maintain(lake, "derive")
    assert current == contents("stored")


def test_a_cached_answer_about_a_derived_table_follows_new_spans(platform):
    for count in (1, 2):
        ingest(platform.lake, [span(trace_id(count))])
        assert rows(platform, "SELECT count(*) AS n FROM trace_summaries") == [{"n": count}]


def test_a_call_has_its_cost_before_it_is_derived(connect):
    platform = connect(model_prices={"ours": {"input": 2, "output": 4}})
    calls = [CALL | {"gen_ai.request.model": model} for model in ("ours", "unheard-of")]
    ingest(platform.lake, [span(trace_id(n), attributes=call) for n, call in enumerate(calls)])
    found = rows(platform, "SELECT cost_usd FROM gen_ai_spans ORDER BY 1")
    assert [row["cost_usd"] for row in found] == [pytest.approx(20e-6), None]


KEYS_READ = {
    "SELECT attributes['a'] AS x, count(*) FROM {t} GROUP BY 1": {"attributes": {"a"}},
    "SELECT attributes['a'] AS x FROM {t} WHERE attributes['b'] = '2'": {"attributes": {"a", "b"}},
    "SELECT resource_attributes['service.name'] AS x, attributes FROM {t}": {
        "resource_attributes": {"service.name"}
    },
    "SELECT attributes['a'] AS x, cardinality(attributes) AS n FROM {t}": {},
    "SELECT attributes FROM {t} WHERE attributes['a'] = '1'": {},
    "SELECT attributes['a'] AS x FROM {t} UNION ALL SELECT attributes['b'] FROM {t}": {
        "attributes": {"a", "b"}
    },
    "SELECT attributes['a'] AS x FROM {t} UNION ALL SELECT map_keys(attributes)[1] FROM {t}": {},
}


@pytest.mark.parametrize(("text", "keys"), KEYS_READ.items())
def test_a_map_that_is_only_subscripted_is_read_by_key(text, keys):
    """This also pins the shape and wording of DataFusion's plans."""
    context, source = _context(2**30), Source("t", TRACE_SPANS.schema, 100, of_spans=True)
    _register(context, "t", source, None)
    plan = context.sql(text.format(t="t")).optimized_logical_plan()
    [scan] = narrowed_scans(plan, {"t": source})
    assert scan.map_keys == keys


def test_reading_by_key_gives_the_same_answers_with_and_without_the_index(connect):
    platform = connect(result_cache_size=0)
    values = [{"a": 1, "b": "2"}, {"a": "1"}, {"b": 2}, {}, {"a": ["1"]}, {"a": "x" * 999, "b": 2}]
    values += [[("a", "first"), ("a", "1")], {"a": None}, {"a": ""}]
    ingest(platform.lake, [span(trace_id(n), attributes=each) for n, each in enumerate(values)])
    for _ in range(2):
        for text in KEYS_READ:
            ours, whole = (
                sorted(map(str, rows(platform, text.format(t=table))))
                for table in ("trace_spans", "stored.trace_spans")
            )
            assert ours == whole, text
        maintain(platform.lake, "all")
