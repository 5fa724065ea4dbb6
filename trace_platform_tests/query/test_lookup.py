import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.query.traces.lookup import find_trace
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform_tests.processes import eventually
from trace_platform_tests.spans import (
    DAY,
    HOUR,
    NOON,
    SECOND,
    any_value,
    by_trace,
    ingest,
    key_values,
    looked_up,
    metric,
    payload,
    span,
    trace_id,
)

A, B = trace_id("a"), trace_id("b")


def test_a_batch_sent_twice_is_returned_once(lake):
    batch = [span(A, attributes={"n": math.nan}), span(A, events=[{"name": "e"}])]
    ingest(lake, batch)
    ingest(lake, batch + batch)
    assert looked_up(lake, A) == by_trace(payload(batch))


@pytest.mark.parametrize(
    "other",
    [
        {"name": "other"},
        {"attributes": {"k": "1", "l": 2}},
        {"attributes": {"l": 2, "k": 1}},
        {"attributes": [("k", 0), ("k", 1), ("l", 2)]},
        {"resource": {"host": "b"}},
        {"events": [{"attributes": key_values({"deep": 1})}]},
        {"dropped_links_count": 1},
        {"start": NOON + 1},
    ],
)
def test_two_different_spans_with_one_id_both_survive(lake, other):
    base = {"id": 7, "attributes": {"k": 1, "l": 2}}
    both = [span(A, **base), span(A, **base | other)]
    ingest(lake, both[:1])
    ingest(lake, both[1:])
    assert looked_up(lake, A) == by_trace(payload(both))


@pytest.mark.parametrize("later", [12 * HOUR, -5 * DAY], ids=["across midnight", "days late"])
def test_a_trace_on_two_dates_is_whole(lake, later):
    spans = [span(A, start=NOON + 12 * HOUR - 1), span(A, start=NOON + later)]
    ingest(lake, spans[:1])
    ingest(lake, [span(B)])
    ingest(lake, spans[1:])
    assert looked_up(lake, A) == by_trace(payload(spans))
    assert find_trace(lake.catalog, lake.spans, A).outcome == "fast_path"


def test_awkward_values_round_trip(lake):
    values = [
        *(math.nan, math.inf, -math.inf, -0.0, 1e300, 5e-324, 0.1, 3.0, -(2**63), 2**63 - 1),
        *("", "a\x00b", "💥", "1", b"", b"\x00\xff", True, False, None, [], {}),
        [1, 1.0, "1", True, None, [[]], {"k": {"l": [2]}}],
        [math.nan, b"\x01"],
        AnyValue(kvlist_value={"values": [*key_values([("k", 1), ("k", 2)]), KeyValue(key="m")]}),
    ]
    spans = [span(A, attributes={"same key": value}) for value in values]
    spans.append(span(A, attributes=[("twice", 1), ("twice", "1"), ("", 0), ("\x00", 0)]))
    spans[-1].span.attributes.add(key="no value")
    ingest(lake, spans)
    assert looked_up(lake, A) == by_trace(payload(spans))


text = st.text(max_size=4)
uint32 = st.sampled_from([0, 0, 1, 2**32 - 1])
nanos = st.sampled_from([0, NOON, NOON + 999, 2**63, 2**64 - 1])
scalars = st.one_of(
    st.none(), text, st.booleans(), st.integers(-(2**63), 2**63 - 1), st.binary(max_size=3),
    st.floats(allow_nan=False), st.just(math.nan),
)  # fmt: skip
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=4,
)  # fmt: skip
attributes = st.lists(st.builds(KeyValue, key=text, value=values.map(any_value)), max_size=2)


def message(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def few(element):
    return st.lists(element, min_size=1, max_size=2)


annotated = {"attributes": attributes, "dropped_attributes_count": uint32}
ids = st.integers(1, 2**64 - 1).map(lambda number: number.to_bytes(8))
spans = message(
    {"span_id": ids},
    parent_span_id=ids,
    trace_state=text,
    flags=uint32,
    name=text,
    kind=st.integers(0, 9),
    start_time_unix_nano=nanos,
    end_time_unix_nano=nanos,
    events=few(message(time_unix_nano=nanos, name=text, **annotated)),
    links=few(
        message(
            trace_id=ids.map(lambda half: half * 2),
            span_id=ids,
            trace_state=text,
            flags=uint32,
            **annotated,
        )
    ),
    dropped_events_count=uint32,
    dropped_links_count=uint32,
    status=message(code=st.integers(0, 2), message=text),
    **annotated,
)
scopes = message(
    {"spans": few(spans)}, scope=message(name=text, version=text, **annotated), schema_url=text
)
entities = few(message(schema_url=text, type=text, id_keys=few(text), description_keys=few(text)))
resources = message(
    {"scope_spans": few(scopes)},
    resource=message(entity_refs=entities, **annotated),
    schema_url=text,
)


def test_every_otlp_field_round_trips(lake):
    count = iter(range(10**6))

    @settings(max_examples=60)
    @given(few(resources))
    def check(generated):
        request, trace = TracesData(resource_spans=generated), trace_id(next(count))
        for resource in request.resource_spans:
            for scope in resource.scope_spans:
                for each in scope.spans:
                    each.trace_id = bytes.fromhex(trace)
        ingest(lake, request)
        assert looked_up(lake, trace) == {
            trace: dict.fromkeys(by_trace(payload(request))[trace], 1)
        }

    check()


def test_ids_are_taken_in_any_usual_spelling():
    assert parse_trace_id("ABC") == "0" * 29 + "abc"
    assert (
        parse_trace_id("4BF92F35-77b3-4da6-a3ce-929d0e0e4736") == "4bf92f3577b34da6a3ce929d0e0e4736"
    )
    for bad in ("", "xyz", "a" * 33, "٣"):
        with pytest.raises(InvalidInputError, match="not a trace id"):
            parse_trace_id(bad)


def test_a_trace_past_the_limit_is_flagged_partial_and_repeats_do_not_count(connect):
    lake = connect(max_trace_spans=3).lake
    batch = [span(A) for _ in range(3)]
    for _ in range(4):
        ingest(lake, batch)
    assert not find_trace(lake.catalog, lake.spans, A).partial
    ingest(lake, [span(A)])
    document = find_trace(lake.catalog, lake.spans, A).to_otlp()
    assert document["partial"]
    assert len(document["resourceSpans"][0]["scopeSpans"][0]["spans"]) == 3


def test_a_trace_of_100_000_spans_comes_back_whole(lake):
    ingest(lake, [span(A, id=n, start=NOON + n) for n in range(1, 100_001)])
    trace = find_trace(lake.catalog, lake.spans, A)
    assert (len(trace.spans), trace.partial) == (100_000, False)


@pytest.mark.usefixtures("on_s3")
class TestRequests:
    @staticmethod
    def cost(proxy, lake, trace):
        proxy.reset()
        find_trace(lake.catalog, lake.spans, trace)
        return [request.kind for request in proxy.requests()]

    @pytest.mark.parametrize(("days", "width"), [(1, 32), (30, 32), (1, 16)])
    def test_one_get_warm_two_cold_and_none_for_an_unknown_id(self, proxy, connect, days, width):
        def named(*name):
            return trace_id(name)[:width].zfill(32)

        writer = connect().lake
        for hour in range(2):
            ingest(
                writer,
                [
                    span(named(day, hour, n), start=NOON - day * DAY + hour * HOUR + n)
                    for day in range(days)
                    for n in range(5 if day else 9000)
                ],
            )
        lake = connect(range_cache_size=0).lake
        assert self.cost(proxy, lake, named(0, 1, 7)) == ["get_range"] * 2
        assert self.cost(proxy, lake, named(0, 1, 8)) == ["get_range"]
        assert proxy.requests()[0].bytes < 0.6 * max(
            f.size for f in lake.catalog.snapshot("trace_spans").files()
        )
        proxy.reset()
        with pytest.raises(NotFoundError):
            find_trace(lake.catalog, lake.spans, named("unknown"))
        assert proxy.requests() == []

    def test_a_repeated_lookup_costs_nothing(self, proxy, lake):
        ingest(lake, [span(A)])
        find_trace(lake.catalog, lake.spans, A)
        assert self.cost(proxy, lake, A) == []

    def test_blooms_rule_out_files_that_overlap_in_time(self, proxy, connect):
        lake = connect(range_cache_size=0).lake
        for batch in range(6):
            ingest(lake, [span(trace_id((batch, n)), start=NOON + n) for n in range(100)])
        find_trace(lake.catalog, lake.spans, trace_id((0, 1)))
        assert self.cost(proxy, lake, trace_id((3, 2))) == ["get_range"]

    def test_wild_clocks_are_kept_and_cost_other_lookups_nothing(self, proxy, connect):
        wild = [span(A, start=0), span(A, start=7_258_118_400 * SECOND), span(A)]
        writer = connect().lake
        ingest(writer, [*wild, span(B)])
        ingest(writer, [span(trace_id(day), start=NOON - day * DAY) for day in range(1, 9)])
        assert self.cost(proxy, connect().lake, B) == ["get_range"] * 2
        assert self.cost(proxy, connect().lake, A) == ["get_range"] * 6
        assert looked_up(writer, A) == by_trace(payload(wild))


class TestFallback:
    SPANS = (span(A), span(A, start=NOON - 400 * DAY))

    def test_finds_the_whole_trace_while_postgres_is_down(self, connect, configure, own_postgres):
        configure(postgres_url=own_postgres.url)
        lake = connect().lake
        ingest(lake, self.SPANS)
        own_postgres.stop()
        before = metric("lookups_total", outcome="fallback")
        for reader in (lake, connect().lake):
            assert looked_up(reader, A) == by_trace(payload(self.SPANS))
        assert metric("lookups_total", outcome="fallback") == before + 2
        own_postgres.start()
        eventually(lambda: find_trace(lake.catalog, lake.spans, A).outcome == "fast_path")

    @pytest.mark.parametrize("loss", ["schema", "rows"])
    def test_lost_bounds_never_give_half_a_trace(self, lake, loss):
        ingest(lake, self.SPANS)
        assert find_trace(lake.catalog, lake.spans, A).outcome == "fast_path"
        if loss == "schema":
            lake.database.drop_schema()
            assert len(find_trace(lake.catalog, lake.spans, A).spans) == 2
        else:
            with lake.database.connection() as connection:
                connection.execute("TRUNCATE trace_bounds, bounded_files")
        ingest(lake, [span(A, start=NOON + DAY)])
        trace = find_trace(lake.catalog, lake.spans, A)
        assert (len(trace.spans), trace.outcome) == (3, "fallback")

    def test_past_the_horizon_an_answer_says_what_it_searched(self, lake):
        ingest(lake, [*self.SPANS, span(B, start=NOON - 400 * DAY)])
        lake.time_index.bounds.drop_before((NOON - DAY) // 1000)
        assert find_trace(lake.catalog, lake.spans, B).outcome == "fallback"
        shallow = find_trace(lake.catalog, lake.spans, A)
        assert len(shallow.spans) == 1
        assert shallow.to_otlp()["searchedFrom"] == "2025-03-09T12:00:00Z"
        assert looked_up(lake, A, deep=True) == by_trace(payload(self.SPANS))
