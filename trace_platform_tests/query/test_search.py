import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trace_platform.derive.engine.update import derive
from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.runner import run_task
from trace_platform.query.search import finder
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform.query.where import parse
from trace_platform.telemetry.profile import profiled
from trace_platform.times import rfc3339
from trace_platform_tests.query.test_against_oracle import pages
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    MS,
    NOON,
    SECOND,
    ingest,
    key_values,
    moment,
    span,
    trace_id,
)

WINDOW = {"start": moment(NOON - 30 * DAY), "end": moment(NOON + DAY)}


def found(platform, *where, match="trace", **filters):
    query = Search(selection=Selection(where=where, **filters), match=match, **WINDOW)
    return set(platform.engine.run(query).rows["root_name"].to_pylist())


def test_attributes_match_by_whole_typed_value(platform):
    values = {"1": 1, "10": 10, "1.0": 1.0, "text": "1", "true": True, "word": "true love"}
    values |= {"big": 2**53 + 1, "nan": float("nan"), "-0": -0.0, "list": ["love"]}
    ingest(
        platform.lake, [span(trace_id(n), name=n, attributes={"k": v}) for n, v in values.items()]
    )
    ingest(platform.lake, [span(trace_id("none"), name="none")])
    for where, expected in {
        "k=1": {"1", "1.0"},
        "k = 1.0": {"1", "1.0"},
        'k = "1"': {"text"},
        "k = 0": {"-0"},
        "k = true": {"true"},
        "k = 9007199254740992": set(),
        "k = 9007199254740993": {"big"},
        "k > 1.5 and k < 11": {"10"},
        "k ~ love": {"word", "list"},
        'k >= "t"': {"word"},
        "NOT k": {"none"},
        "k != 1": set(values) - {"1", "1.0"},
        "k = 10 OR k = true AND k = 1": {"10"},
        "not (k = 10 or k != 1) and k": {"1", "1.0"},
    }.items():
        assert found(platform, where) == expected, where


def test_an_attribute_is_sought_in_every_scope_unless_one_is_named(platform):
    pair = {"a b": "x' OR 1=1 --"}
    places = {
        "span": {"attributes": pair},
        "resource": {"resource": pair},
        "event": {"events": [{}, {"attributes": key_values(pair)}]},
        "link": {"links": [{"attributes": key_values(pair)}]},
    }
    ingest(
        platform.lake, [span(trace_id(name), name=name, **where) for name, where in places.items()]
    )
    assert found(platform, '"a b" = "x\' OR 1=1 --"') == set(places)
    for name in places:
        assert found(platform, f'{name}:"a b" ~ "OR 1"') == {name}


def test_conditions_hold_on_one_span_or_anywhere_as_the_caller_chooses(platform):
    apart, together = trace_id("apart"), trace_id("together")
    spans = [span(apart, name="apart", service="a"), span(apart, parent=9, service="b", error=True)]
    ingest(platform.lake, [*spans, span(together, name="together", service="a", error=True)])
    assert found(platform, service=("a",), errors=True) == {"apart", "together"}
    assert found(platform, service=("a",), errors=True, match="span") == {"together"}


def test_each_filter_narrows(platform):
    resource = {"service.namespace": "n", "service.version": "v", "service.instance.id": "i"}
    resource |= {"deployment.environment": "prod", "gen_ai.agent.id": "bot"}
    special = span(
        trace_id(1), name="it", service="s", kind=2, error=True, duration=SECOND, resource=resource
    )
    ingest(platform.lake, [special, span(trace_id(2))])
    filters = {
        "service": "s",
        "namespace": "n",
        "version": "v",
        "instance": "i",
        "environment": "prod",
    }
    filters |= {"operation": "it", "kind": "server", "status": "error", "entity": "bot"}
    for name, value in filters.items():
        assert found(platform, **{name: (value,)}) == {"it"}, name
    assert found(platform, min_duration="1s") == found(platform, "@duration > 5ms") == {"it"}
    assert found(platform, max_duration="999ms") == {"work"}
    by_id = platform.engine.run(Search(trace_ids=(trace_id(1).upper(), trace_id(3))))
    assert by_id.rows["root_name"].to_pylist() == ["it"]


@pytest.mark.parametrize("derived", [False, True])
def test_150_traces_with_one_start_time_each_appear_once(platform, derived):
    ids = [trace_id(n) for n in range(150)]
    ingest(platform.lake, [span(each) for each in ids])
    if derived:
        derive(platform.lake.catalog, platform.lake.spans, "trace_summaries")
    query, seen = Search(limit=50, **WINDOW), []
    for _ in range(3):
        answer = platform.engine.run(query)
        seen += answer.rows["trace_id"].to_pylist()
        query = replace(query, cursor=answer.metadata["next_cursor"])
    assert seen == sorted(ids, reverse=True)
    assert query.cursor is None


def test_a_span_without_a_time_neither_moves_its_trace_nor_escapes_the_search(platform):
    ingest(
        platform.lake,
        [span(trace_id(1), name="it"), span(trace_id(1), start=0, attributes={"k": 1})],
    )
    derive(platform.lake.catalog, platform.lake.spans, "trace_summaries")
    assert found(platform, "k = 1", max_duration="5ms") == {"it"}
    ingest(platform.lake, [span(trace_id(1), start=0, error=True)])
    failed = Search(selection=Selection(errors=True), match="span", **WINDOW)
    assert len(platform.engine.run(failed).rows) == 1
    assert len(platform.engine.run(replace(failed, by_span_time=True)).rows) == 0


def test_a_pattern_matches_the_whole_value(platform):
    values = {"503": 503, "1503": 1503, "lines": "a\nb", "list": ["x", "500"], "path": "C:\\it's"}
    spans = [span(trace_id(n), name=n, attributes={"k": v}) for n, v in values.items()]
    spans += [span(trace_id("503"), parent=9, attributes={"k": 200}), span(trace_id(0), name="no")]
    ingest(platform.lake, spans)
    for where, expected in {
        r'k =~ "5\d\d"': {"503", "list"},
        r'k =~ "5\\d\\d"': {"503", "list"},
        "k=~5..|a.b": {"503", "list", "lines"},
        r"k =~ '(?i)c:\\\\IT''s'": {"path"},
        # As with `!=`, some span has another value.
        'k !~ "5.."': {"503", "1503", "lines", "path"},
        'NOT k =~ "5.."': {"1503", "lines", "path", "no"},
        '@operation =~ "l.*" AND @operation !~ list': {"lines"},
    }.items():
        assert found(platform, where) == expected, where


@pytest.mark.parametrize("derived", [False, True])
def test_a_child_with_a_wrong_clock_does_not_hide_its_trace(platform, derived):
    spans = [span(trace_id(n), name=f"{n}", start=NOON + n * SECOND) for n in range(5)]
    for n, start in ((1, NOON - 2 * DAY), (3, 5 * SECOND)):
        spans.append(span(trace_id(n), parent=9, start=start, attributes={"k": 1}))
    ingest(platform.lake, spans)
    if derived:
        derive(platform.lake.catalog, platform.lake.spans, "trace_summaries")
    query = Search(start=moment(NOON - HOUR), end=moment(NOON + HOUR), limit=2)
    assert [row["root_name"] for row in pages(platform.engine, query)] == [*"43210"]
    answer = platform.engine.run(replace(query, selection=Selection(where=("k = 1",))))
    assert answer.rows["root_name"].to_pylist() == ["3", "1"]
    assert answer.metadata["root_start_times"] == {
        trace_id(n): rfc3339(moment(NOON + n * SECOND)) for n in (1, 3)
    }
    assert not len(platform.engine.run(replace(query, end=moment(NOON - SECOND))).rows)


def test_the_route_sorts_by_duration_and_asks_by_span_time(client):
    spans = [span(trace_id(n), name=f"{n}", duration=n % 3 * SECOND) for n in range(1, 5)]
    late = span(trace_id(1), parent=9, start=NOON + SECOND // 2, error=True)
    ingest(client.platform.lake, [*spans, late])

    def get(start=NOON, **more):
        window = {"start": rfc3339(moment(start)), "end": rfc3339(moment(NOON + HOUR))}
        return client.get("/v1/traces", params=window | more)

    first = get(sort="duration", limit=1).json()
    rest = get(sort="duration", cursor=first["next_cursor"]).json()
    assert [each["duration_ns"] // SECOND for each in first["traces"] + rest["traces"]] == [
        2,
        1,
        1,
        0,
    ]
    assert "this sort" in get(cursor=first["next_cursor"]).json()["detail"]
    assert get(sort="duration", q="{}").status_code == 400
    assert get(NOON + MS, errors=True).json()["traces"] == []
    behind = get(NOON + MS, errors=True, match="span", by="span_time", explain=True).json()
    assert [each["root_name"] for each in behind["traces"]] == ["1"]
    assert behind["explain"]["plan"]["steps"][0]["candidates_from"] == "summaries"


def test_each_question_takes_few_round_trips(on_s3, proxy, connect, monkeypatch):
    monkeypatch.setattr(finder, "_TESTED_BY_SPANS", 20)
    monkeypatch.setattr(finder, "_TESTED_BY_SUMMARIES", 20)
    monkeypatch.setattr(finder, "FEW_SPANS", 50)
    platform = connect(result_cache_size=0, range_cache_size=0)
    lake = platform.lake
    spans = [
        span(
            trace_id((day, n)),
            name=f"{day}/{n}",
            start=NOON - day * DAY + n * MS,
            error=n % 2 == 1,
            attributes={"order": f"{day}/{n}", "code": 200},
        )
        for day in range(5)
        for n in range(100)
    ]
    ingest(lake, spans)
    run_task(lake, "cluster", "trace_spans")
    run_task(lake, "index", "attribute_index")
    derive(lake.catalog, lake.spans, "trace_summaries")
    proxy.set_latency(150)

    def cost(*where, sort="newest", by_span_time=False, **filters):
        query = Search(selection=Selection(where=where, **filters), sort=sort, limit=2, **WINDOW)
        query = replace(query, match="span", by_span_time=True) if by_span_time else query
        platform.engine.run(query)  # Loads the footers.
        time.sleep(0.2)  # For the requests that it did not wait for.
        proxy.reset()
        with profiled("search") as profile:
            names = platform.engine.run(query).rows["root_name"].to_pylist()
        source = profile.notes["plan"]["steps"][-1]["candidates_from"]
        return names, source, proxy.round_trips(r"\.parquet$")

    assert cost(errors=True) == (["0/99", "0/97"], "summaries", 1)
    assert cost(errors=True, by_span_time=True) == (["0/99", "0/97"], "summaries", 1)
    assert cost(sort="duration") == (["0/99", "0/98"], "summaries", 1)
    assert cost("order = 3/17") == (["3/17"], "spans", 3)
    # Once nothing can match, the summaries that were asked for meanwhile are not waited for.
    at_most_one_trip = [([], "spans", 0), ([], "spans", 1)]
    assert cost(service=("absent",)) in at_most_one_trip
    assert cost("code > 590") in at_most_one_trip
    assert cost("@duration > 3000s") in at_most_one_trip
    assert cost(min_duration="3000s") == ([], "summaries", 0)
    assert cost("code = 200")[:2] == (["0/99", "0/98"], "summaries")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k =", "expected a value, found the end"),
        ("a b", "expected AND, OR or the end, found 'b' at character 3"),
        ("(a", "closing bracket"),
        ('k = "open', "close each quote"),
        ('k = "\\ud800"', "bad escape"),
        ("@colour = red", "not a field"),
        ("@duration > soon", "not a duration"),
        ('k =~ "a("', "not a regular expression in RE2's syntax: missing"),
        ('k =~ "a)|(b"', "not a regular expression"),
        ('k !~ "(?=a)"', "not a regular expression"),
        ("@kind =~ server", "not text"),
        ("@kind = waiter", "not a kind"),
        ("(" * 100 + "a" + ")" * 100, "nest 32 deep"),
        (" or ".join("a" * 400), "500 words"),
    ],
)
def test_a_bad_condition_names_its_fault(text, message):
    with pytest.raises(InvalidInputError, match=message):
        parse(text)


@given(
    st.lists(st.sampled_from([*'()=<>~!"\\@: a1.-', " and ", " not ", "@status", "span:"])).map(
        "".join
    )
)
def test_any_text_is_a_condition_or_a_clear_refusal(text):
    try:
        condition = parse(text)
    except InvalidInputError:
        return
    assert repr(parse(f"({text})")) == repr(condition)
