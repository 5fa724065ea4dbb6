"""That an erasure leaves nothing behind, whether it is killed or undone by a restore."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform import times
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import add_up
from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.evaluation.scenarios import saving as scenarios
from trace_platform.evaluation.scenarios.records import Scenario
from trace_platform.evaluation.scores import saving as scores
from trace_platform.evaluation.scores.records import Score
from trace_platform.ingest.decode import decode
from trace_platform.maintenance.erasure import records
from trace_platform.maintenance.erasure.attributes import spans_without
from trace_platform.maintenance.erasure.datasets import delete_rows, drop_dataset
from trace_platform.maintenance.erasure.scrub import AttributesToScrub, scrub
from trace_platform.maintenance.runner import TaskOptions, needs, run_tasks
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.maintenance.tasks.restore import restore
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.span_metrics import MAX_SPAN_NAMES
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS
from trace_platform_tests.datasets import orders
from trace_platform_tests.genai.calls import call
from trace_platform_tests.maintenance.lakes import NO_GRACE, SPANS, assert_holds, later, run
from trace_platform_tests.retention import lakes as retention
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    NOON,
    by_trace,
    ingest,
    key_values,
    moment,
    payload,
    span,
    trace_id,
)

A, B, C = map(trace_id, "abc")
NOW = TaskOptions()


def chat(trace, user, start=NOON, **more):
    """A trace across midnight, in which every table has something that names the user."""
    said = [{"role": "user", "parts": [{"type": "text", "content": f"I am {user}"}]}]
    attributes = {"user.id": user, "gen_ai.conversation.id": f"talk-{user}"}
    attributes |= {"gen_ai.agent.id": "helper", **more}
    return [
        span(trace, id=1, name=f"GET /users/{user}", start=start, attributes=attributes),
        call(2, 1, 10, trace=trace, start=start, more={"gen_ai.input.messages": json.dumps(said)}),
        span(trace, id=3, parent=1, service="db", start=start + DAY),
    ]


def evaluate(lake, trace, user):
    judged = [
        Score(trace_id=trace, name="good", value=1.0, comment=user),
        Score(conversation_id=f"talk-{user}", name="good", value=1.0),
    ]
    scores.save(lake.catalog, lake.scanner, judged)
    document = json.dumps({"trace_id": trace, "input": user})
    # The second is as an earlier release stored it.
    saved = [Scenario(f"1{trace}", document, None, trace), Scenario(f"2{trace}", document, None)]
    scenarios.save(lake.catalog, lake.scanner, "cases", saved)
    now = [times.now()]
    ack = {"entity_id": ["helper"], "last_start_time": now, "span_count": [3]}
    lake.catalog.append(
        DISPATCH_ACKS, pa.table(ack | {"trace_id": [trace], "acknowledged_at": now})
    )
    kept = {"trace_id": [trace], "kept": [True], "changed_at": now, "until": [None]}
    lake.catalog.append(KEPT_TRACES, pa.table(kept))


def maintain(lake, task="all"):
    list(run_tasks(lake, task, None, TaskOptions(thorough=True)))


def everything_stored(lake):
    """The text of every file of the lake, Parquet decoded, and of every table in Postgres."""
    texts = {}
    for path in Path(lake.store.url).rglob("*"):
        name = path.relative_to(lake.store.url).as_posix()
        if path.suffix == ".parquet":
            file = pq.ParquetFile(path)
            texts[name] = repr([name, file.read().to_pylist(), file.metadata.to_dict()])
        elif path.is_file():
            texts[name] = path.read_text()
    with lake.database.connection() as connection:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        for (name,) in connection.execute(listing).fetchall():
            texts[f"postgres/{name}"] = repr(connection.execute(f"TABLE {name}").fetchall())
    return texts


def holders(texts, value):
    return {name.split("/")[0] for name, text in texts.items() if value in text}


def derived(lake):
    """Every derived table's rows, with the rollups added up."""
    tables = {}
    for name, derivation in DERIVATIONS.items():
        snapshot = lake.catalog.handle(name).refresh("maintenance")
        rows = lake.scanner.scan(snapshot, columns=snapshot.table.file_schema.names)
        rows = add_up(snapshot.table, rows) if derivation.additive else rows
        tables[name] = sorted(repr(sorted(row.items())) for row in rows.to_pylist())
    return tables


def assert_derived_is_exact(lake):
    kept_up = derived(lake)
    for name in DERIVATIONS:
        assert not needs(lake, "derive", name)
        run(lake, "derive", name, days=range(30_000))
    assert kept_up == derived(lake)


def test_after_a_vacuum_no_file_log_or_postgres_table_holds_what_was_erased(connect, command):
    lake = connect(**NO_GRACE).lake
    ingest(lake, [*chat(A, "alice-1"), *chat(B, "bobby-2", token="hunter-3")])
    evaluate(lake, A, "alice-1")
    evaluate(lake, B, "bobby-2")
    scenarios.save(lake.catalog, lake.scanner, "by-hand", [Scenario("x", '{"q":"alice-1"}', None)])
    for name, order in (("shop.sales.orders", "alice-1"), ("shop.sales.typo", "typed-4")):
        orders.make(lake, name=name)
        orders.add(lake, [{"order_id": order}, {"order_id": "bobby-2"}], name)
    maintain(lake)
    derived_from_it = {"attribute_index", "trace_summaries", "span_metrics", "gen_ai_spans"}
    assert holders(everything_stored(lake), "alice-1") == {
        *(SPANS, *derived_from_it, "scores", "eval_scenarios", "datasets")
    }

    planned = command("delete", "--attribute", "user.id=alice-1", "--dry-run", "--json")
    said = command("delete", "--attribute", "user.id=alice-1")

    assert planned["other_rows"] == {
        "scores": 2,
        "eval_scenarios": 2,
        "trace_dispatch_acks": 1,
        "kept_traces": 1,
    }
    assert "Also in eval_scenarios: 2 rows" in said
    assert "name none of these traces: 1, in by-hand" in said
    assert "not searched: shop.sales.orders, shop.sales.typo" in said
    scenarios.delete(lake.catalog, lake.scanner, "by-hand")
    delete_rows(lake, orders.NAME, ["order_id=alice-1"], NOW)
    drop_dataset(lake, "shop.sales.typo", NOW)
    maintain(lake, "vacuum")
    assert holders(everything_stored(lake), "alice-1") == set()
    assert_derived_is_exact(lake)

    assert command("scrub", "--attribute", "token", "--json")["spans"] == 1
    maintain(lake, "checkpoint")
    maintain(lake, "vacuum")

    texts = everything_stored(lake)
    for value in ("alice-1", "hunter-3", "typed-4"):
        assert holders(texts, value) == set(), value
    assert holders(texts, "bobby-2") >= {SPANS, "scores", "eval_scenarios", "datasets"}
    assert_holds(lake, by_trace(payload(chat(B, "bobby-2"))))
    # The log has the least and greatest id of each file for as long as it is kept.
    assert holders(texts, A) == {SPANS, "kept_traces", "_deletions"}
    maintain(connect(clock=later(days=7)).lake, "checkpoint")
    assert holders(everything_stored(lake), A) == {"_deletions"}


def test_a_delete_reads_no_span_file_of_another_hour(connect):
    lake = connect().lake
    for hour in range(4):
        ingest(lake, chat(trace_id(hour), f"user-{hour}", NOON + hour * HOUR))
    maintain(lake)
    ingest(lake, chat(A, "not-derived-yet", NOON + 5 * HOUR))
    moments = {
        file.key: file.min_max["start_time"][0] for file in lake.catalog.snapshot(SPANS).files()
    }
    fresh, requests = connect().lake, []
    fresh.store.observers.append(requests.append)

    delete_traces(fresh, TracesToDelete(trace_ids=[trace_id(2)]), NOW)

    hours = {times.from_micros(moments[each.key]).hour for each in requests if each.key in moments}
    assert hours == {14, 17}
    assert_derived_is_exact(fresh)


def test_a_trace_that_is_counted_in_an_overflow_row_is_taken_out_exactly(lake):
    many = [span(B, name=f"common {n}") for n in range(MAX_SPAN_NAMES) for _ in range(2)]
    ingest(lake, [*many, span(A, name="rare"), span(C, name="rarer")])
    maintain(lake, "derive")
    delete_traces(lake, TracesToDelete(trace_ids=[A]), NOW)
    assert "'rare'" not in repr(derived(lake)["span_metrics"])
    assert_derived_is_exact(lake)


def test_a_trace_that_was_derived_in_sections_is_taken_out_exactly(connect):
    lake = connect(max_linked_spans=3).lake
    ingest(lake, [*chat(A, "alice"), *chat(B, "bob")])
    for number in (4, 6):
        caller = span(A, id=number, parent=1, service="cart", kind=3)
        ingest(lake, [caller, span(A, id=number + 1, parent=number, service="db", kind=2)])
        maintain(lake, "derive")
    delete_traces(lake, TracesToDelete(trace_ids=[A]), NOW)
    assert "cart" not in repr(derived(lake))
    assert_derived_is_exact(lake)


def test_a_span_that_arrives_during_the_delete_goes_too(connect):
    lake, other = connect().lake, connect().lake
    ingest(lake, [*chat(A, "alice"), *chat(B, "bob")])
    handle = lake.catalog.handle(SPANS)
    commit = handle.commit

    def after_a_late_span(change):
        handle.commit = commit
        ingest(other, [span(A, parent=1, service="late", start=NOON + 2 * DAY)])
        maintain(other, "derive")
        return commit(change)

    handle.commit = after_a_late_span
    assert delete_traces(lake, TracesToDelete(trace_ids=[A]), NOW).spans == 4
    assert_holds(lake, by_trace(payload(chat(B, "bob"))))
    assert_derived_is_exact(lake)


class Killed(BaseException):
    pass


@contextmanager
def killed_after_one_commit(lake):
    """Lets the block write its record and make one commit, and stops it at its next write."""
    put, put_if_absent, commits = lake.store.put, lake.store.put_if_absent, []

    def guarded(write):
        def unless_killed(key, data):
            if commits:
                raise Killed
            if "_delta_log" in key:
                commits.append(key)
            return write(key, data)

        return unless_killed

    lake.store.put, lake.store.put_if_absent = guarded(put), guarded(put_if_absent)
    try:
        yield
    except Killed:
        pass
    finally:
        lake.store.put, lake.store.put_if_absent = put, put_if_absent


def test_erasures_that_are_killed_after_every_commit_are_finished_by_the_erase_task(connect):
    lake = connect(**NO_GRACE).lake
    ingest(lake, [*chat(A, "alice-1"), *chat(B, "bobby-2", token="hunter-3")])
    evaluate(lake, A, "alice-1")
    orders.make(lake)
    orders.add(lake, [{"order_id": "typed-4"}])
    maintain(lake)
    for start in (
        lambda: delete_traces(lake, TracesToDelete(attributes=[("user.id", "alice-1")]), NOW),
        lambda: scrub(lake, AttributesToScrub(keys=["token"]), NOW),
        lambda: drop_dataset(lake, orders.NAME, NOW),
    ):
        with killed_after_one_commit(lake):
            start()
        assert needs(lake, "erase", SPANS)
        for _ in range(30):
            with killed_after_one_commit(lake):
                run(lake, "erase")
        assert not needs(lake, "erase", SPANS)

    maintain(lake, "vacuum")
    texts = everything_stored(lake)
    assert not any(holders(texts, value) for value in ("alice-1", "hunter-3", "typed-4"))
    assert all(record.finished_at for record in records.all_records(lake.store))
    assert_derived_is_exact(lake)


def test_a_restore_applies_exported_erasures_again(configure, command, tmp_path):
    configure(**NO_GRACE)
    folder, backup, export = tmp_path / "lake", tmp_path / "backup", str(tmp_path / "erasures.json")
    with open_platform(load_settings()) as platform:
        lake = platform.lake
        ingest(lake, [*chat(A, "alice-1"), *chat(B, "bobby-2", token="hunter-3")])
        evaluate(lake, A, "alice-1")
        for name, order in ((orders.NAME, "alice-1"), ("shop.sales.typo", "typed-4")):
            orders.make(lake, name=name)
            orders.add(lake, [{"order_id": order, "total": 1.5}, {"order_id": "bobby-2"}], name)
        shutil.copytree(folder, backup)
        orders.make(lake, orders.COLUMNS.append(pa.field("added", pa.int64())))
        delete_traces(lake, TracesToDelete(attributes=[("user.id", "alice-1")]), NOW)
        scrub(lake, AttributesToScrub(keys=["token"]), NOW)
        delete_rows(lake, orders.NAME, ["order_id=alice-1"], NOW)
        drop_dataset(lake, "shop.sales.typo", NOW)
        maintain(lake, "vacuum")
        with pytest.raises(ConflictError, match="Stop them first"):
            command("restore")
    command("erasures", "export", "--output", export)
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)

    restored = command("restore", "--erasures", export, "--json")

    assert [(each["kind"], bool(each["erased"])) for each in restored["erasures"]] == [
        (kind, True) for kind in ("traces", "scrub", "rows", "dataset")
    ]
    with open_platform(load_settings()) as platform:
        lake = platform.lake
        maintain(lake, "vacuum")
        texts = everything_stored(lake) | {"export": Path(export).read_text()}
        assert not any(holders(texts, value) for value in ("alice-1", "hunter-3", "typed-4"))
        assert_holds(lake, by_trace(payload(chat(B, "bobby-2"))))
        # Neither a later row with the same value nor a later dataset of the name is touched.
        orders.add(lake, [{"order_id": "alice-1", "total": 1.5}])
        orders.make(lake, name="shop.sales.typo")
        assert not any(each.erased for each in restore(lake, [], NOW).erasures)
    assert len(command("erasures", "list", "--json")["erasures"]) == 4


def test_the_first_releases_records_are_read_and_a_bad_export_is_refused(lake):
    old = {"requested_at": "2025-03-10T12:00:00+00:00", "requested_by": "host:1:a", "spans": 2}
    old |= {"attribute_keys": [], "trace_ids": [A], "version": 4}
    lake.store.put("_deletions/20250310T120000Z-0a1b2c3d.json", json.dumps(old).encode())
    [record] = records.from_export(records.to_export(records.all_records(lake.store)))
    assert (record.kind, record.trace_ids, record.finished_at) == ("traces", [A], moment(NOON))
    edited = json.dumps({"erasures": [old | {"id": "a", "trace_ids": [A.upper()]}]})
    assert records.from_export(edited.encode("utf-16"))[0].trace_ids == [A]
    for fault in ({"id": "../trace_spans/x"}, {"kind": "dataset"}, {"trace_ids": []}):
        with pytest.raises(InvalidInputError, match="erasures export"):
            records.from_export(json.dumps({"erasures": [old | {"id": "a"} | fault]}).encode())


_KEYS = st.sampled_from(["secret", "other", "service.version"])
_ATTRIBUTES = st.lists(st.tuples(_KEYS, st.sampled_from(["x", 7, True, 1.5])), max_size=3)


@settings(max_examples=15)
@given(st.lists(st.tuples(*[_ATTRIBUTES] * 4), min_size=2, max_size=4))
def test_scrubbed_spans_are_as_if_they_had_been_sent_without_the_attributes(shapes):
    def decoded(without):
        spans = []
        for number, shape in enumerate(shapes, 1):
            own, resource, event, link = ([p for p in s if p[0] not in without] for s in shape)
            events = [{"name": "e", "attributes": key_values(event)}] * len(shape[2])
            links = [{"trace_id": b"1" * 16, "span_id": b"2" * 8, "attributes": key_values(link)}]
            fields = {"resource": dict(resource), "events": events, "links": links}
            spans += decode(
                [payload([span(A, id=number, attributes=own, **fields)])]
            ).spans.to_batches()
        return pa.Table.from_batches(spans).combine_chunks()[1:]

    keys = ["secret", "service.version"]
    assert spans_without(decoded([]), keys).to_pylist() == decoded(keys).to_pylist()


def test_erasing_reaches_llm_calls_that_have_outlived_their_spans(connect):
    lake = connect(clock=retention.Clock(), **retention.POLICY).lake
    ingest(lake, retention.all_spans())
    scores.save(lake.catalog, lake.scanner, [Score(conversation_id="plain", name="n", value=1.0)])
    maintain(lake, "retention")
    before = derived(lake)
    assert "Prompt of failed." in repr(before["gen_ai_spans"])

    gone = delete_traces(lake, TracesToDelete(attributes=[("user.id", "plain")]), NOW)
    kept = delete_traces(lake, TracesToDelete(trace_ids=[trace_id("failed before midnight")]), NOW)
    keys = ["gen_ai.input.messages", "gen_ai.conversation.id", "user.id"]
    scrub(lake, AttributesToScrub(keys=keys), NOW)

    assert (gone.traces, gone.spans, gone.other_rows) == (1, 0, {"scores": 1, "gen_ai_spans": 1})
    assert (kept.spans, kept.other_rows) == (2, {"gen_ai_spans": 1})
    assert any("span_metrics" in place for place in kept.not_reached)
    after = derived(lake)
    assert [after[name] == before[name] for name in ("span_metrics", "service_edges")] == [True] * 2
    calls = lake.scanner.scan(lake.catalog.snapshot("gen_ai_spans"))
    assert calls["input_tokens"].to_pylist() == [1000] * 4
    assert not any(name in repr(calls.to_pylist()) for name in ("'other'", "failed", "goes on"))
