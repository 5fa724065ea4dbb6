"""Thinning beside other work, and after other settings."""

from dataclasses import replace

import pytest

from trace_platform.maintenance.erasure import scrub
from trace_platform.maintenance.retention import kept_traces
from trace_platform.maintenance.runner import TaskOptions
from trace_platform.maintenance.tasks.delete import TracesToDelete, delete_traces
from trace_platform.query.stats.graph import ServiceGraph
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.traces.lookup import find_trace
from trace_platform.storage.delta.handle import TableHandle
from trace_platform_tests.genai.calls import call
from trace_platform_tests.maintenance.lakes import SPANS, outside, run
from trace_platform_tests.retention.lakes import OLD, POLICY, THINNED, all_spans, maintain
from trace_platform_tests.spans import ingest, span, trace_id

PLAIN = trace_id("plain")


def is_found(lake, trace):
    lake.catalog.handle(SPANS).refresh("commit")
    return find_trace(lake.catalog, lake.spans, trace) is not None


def calls(lake):
    return str(outside(lake, "SELECT * FROM t", "gen_ai_spans").to_pylist())


def test_thinning_does_not_vouch_for_bounds_that_earlier_settings_dropped(connect, clock):
    brief = connect(clock=clock, bounds_retention="1h").lake
    ingest(brief, all_spans())
    run(brief, "retention")

    lake = connect(clock=clock, **POLICY).lake
    run(lake, "retention")
    assert is_found(lake, trace_id("recent"))


def test_an_old_span_that_is_on_its_way_during_thinning_is_found(connect, clock, monkeypatch):
    lake, sender = connect(clock=clock, **POLICY).lake, connect(clock=clock).lake
    ingest(lake, all_spans())
    commit = TableHandle.commit

    def after_thinning(handle, change):
        monkeypatch.undo()
        run(lake, "retention")
        return commit(handle, change)

    monkeypatch.setattr(TableHandle, "commit", after_thinning)
    ingest(sender, [span(trace_id("late"))])
    assert is_found(lake, trace_id("late"))


def test_a_trace_that_is_kept_after_the_last_check_of_thinning_stays(connect, clock):
    lake, other = connect(clock=clock, **POLICY).lake, connect(clock=clock).lake
    ingest(other, all_spans())
    handle = lake.catalog.handle(SPANS)
    commit = handle.commit

    def with_a_request(change):
        handle.commit = commit

        def require(base):
            change.require(base)
            kept_traces.keep(other, PLAIN)

        return commit(replace(change, require=require))

    handle.commit = with_a_request
    run(lake, "retention")
    assert is_found(lake, PLAIN)


@pytest.mark.parametrize("derived_before", [False, True])
def test_a_server_that_hears_of_thinning_before_the_seals_says_so(connect, clock, derived_before):
    lake = connect(clock=clock, **POLICY).lake
    ingest(lake, all_spans())
    if derived_before:
        maintain(lake, "derive")
    server = connect(clock=clock, **POLICY)
    queries = [SpanStats(step="1h", **OLD), ServiceGraph(**OLD)]
    exact = [server.engine.run(query).rows for query in queries]

    run(lake, "retention")
    server.lake.catalog.handle(SPANS).refresh("background")
    for query in queries:
        assert server.engine.run(query).metadata["thinned"] == THINNED

    for handle in server.lake.catalog.handles.values():
        handle.refresh("background")
    answers = [server.engine.run(query) for query in queries]
    assert [each.rows for each in answers] == exact
    assert not any("partial" in each.metadata for each in answers)


def test_a_scrub_reaches_a_date_that_is_sealed_while_it_runs(connect, clock, monkeypatch):
    lake, other = connect(clock=clock).lake, connect(clock=clock, **POLICY).lake
    ingest(lake, [call(1, more={"api_key": "hunter2"})])

    def thin_when_searching(step):
        if "searching" in step:
            run(other, "retention")

    options = TaskOptions(progress=thin_when_searching)
    scrub.scrub(lake, scrub.AttributesToScrub(keys=["api_key"]), options)
    assert "gpt-4o" in calls(lake)
    assert "hunter2" not in calls(lake)


def test_erasing_reaches_what_sealed_calls_took_from_events_and_other_spans(connect, clock):
    def beside_a_call(name, attributes):
        trace = trace_id(name)
        sibling = span(trace, id=2, parent=1, attributes=attributes)
        return [span(trace, id=1), sibling, call(3, 1, trace=trace)]

    failed = call(1, error=True)
    thrown = failed.span.events.add(name="exception")
    thrown.attributes.add(key="exception.message").value.string_value = "Bad key hunter2"
    lake = connect(clock=clock, **POLICY).lake
    ingest(
        lake,
        [
            failed,
            *beside_a_call("first", {"user.id": "alice"}),
            *beside_a_call("second", {"user.id": "bobby", "session.id": "chat-7"}),
            call(1, trace=trace_id("third"), more={"enduser.id": "alice"}),
        ],
    )
    maintain(lake)
    assert all(value in calls(lake) for value in ("bobby", "chat-7", "hunter2"))

    deletion = delete_traces(lake, TracesToDelete(attributes=[("user.id", "alice")]), TaskOptions())
    assert deletion.traces == 1
    assert trace_id("first") not in calls(lake)

    keys = ["user.id", "session.id", "exception.message"]
    scrub.scrub(lake, scrub.AttributesToScrub(keys=keys), TaskOptions())
    assert not [value for value in ("bobby", "chat-7", "hunter2") if value in calls(lake)]
    users = outside(lake, "SELECT user_id FROM t", "gen_ai_spans")["user_id"]
    assert sorted(users.to_pylist(), key=bool) == [None, None, "alice"]
