"""Every answer of `SpanReader` against a plain scan, however much of the lake the index covers."""

import random
import uuid
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.maintenance.runner import TaskOptions, run_task
from trace_platform.query.attribute_values import AttributeValues
from trace_platform.query.engine import Engine
from trace_platform.query.search.names import AttributeKeys
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.spans import reader as reader_module
from trace_platform.spans.reader import START_SECOND, SpanReader, batch_schema
from trace_platform.spans.repeats import settled_files
from trace_platform.storage.parquet.dictionary_pages import as_entry, dictionary_bytes
from trace_platform.storage.scan import ranges
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    And,
    Attribute,
    AttributeColumn,
    Between,
    Compare,
    Not,
    OneOf,
    Or,
)
from trace_platform.storage.scan.ranges import extent
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import CANARY_DAY, CANARY_SERVICE, TRACE_SPANS
from trace_platform.telemetry.profile import profiled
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

PROMPT = "Tell me a story. " * 30
KEYS = ["a", "b", "ab", "région"]
SINGLE = ["", "x", "xy", 'say "x"', "200", 200, 404, 200.0, 1.5, True, PROMPT, PROMPT + "x"]
VALUES = [*SINGLE, ["x"], ["y", 'say "x"'], [200, 1], [PROMPT, "xy"], {"x": 1}, None]
SERVICES, NAMES = ["shop", "cart", "pay"], ["GET /", "POST /pay", "work"]
TRACES = [trace_id(number) for number in range(24)]


def some_spans(rng, count, hour):
    def pairs(values, most):
        return [(rng.choice(KEYS), rng.choice(values)) for _ in range(rng.randint(0, most))]

    return [
        span(
            rng.choice(TRACES),
            id=rng.randint(1, 4),
            name=rng.choice(NAMES),
            service=rng.choice(SERVICES),
            start=NOON + hour * HOUR + rng.randint(0, 7) * 500 * MS,
            duration=rng.choice([MS, SECOND, 100 * SECOND]),
            error=rng.random() < 0.2,
            attributes=pairs(VALUES, 3),
            resource=dict(pairs(SINGLE, 1)),
            events=[Span.Event(attributes=key_values(pairs(VALUES, 1)))] * rng.randint(0, 1),
            links=[Span.Link(attributes=key_values(pairs(VALUES, 1)))] * rng.randint(0, 1),
        )
        for _ in range(count)
    ]


class State:
    """The lake at one moment, and its distinct spans by a plain scan."""

    def __init__(self, lake, index):
        self.source, self.index = lake.spans, index
        self.snapshot = lake.catalog.snapshot(TRACE_SPANS)
        stored = lake.scanner.scan(self.snapshot)
        compared = stored.drop_columns(VERSION_COLUMN).to_pylist()
        self.stored = stored
        self.distinct = stored.take([*{repr(row): at for at, row in enumerate(compared)}.values()])

    def reader(self):
        return SpanReader(self.source, self.snapshot, self.index)


@pytest.fixture(scope="module")
def states(tmp_path_factory, postgres_url):
    home, rng, found = tmp_path_factory.mktemp("reader"), random.Random(1), {}
    configured = load_settings(
        home=home,
        lake_url=str(home / "lake"),
        postgres_url=postgres_url,
        postgres_schema=f"test_{uuid.uuid4().hex}",
    )
    with open_platform(configured) as platform:
        lake = platform.lake

        def add(spans):
            with small_row_groups():
                ingest(lake, spans)

        def compact():
            with small_row_groups():
                run_task(lake, "compact", TRACE_SPANS.name, TaskOptions(thorough=True))

        first, second = some_spans(rng, 60, 0), some_spans(rng, 60, 1)
        add([*first, *first[:5], span(TRACES[0], service=CANARY_SERVICE, start=CANARY_DAY * DAY)])
        add([*second, *first[3:12], span(TRACES[1], start=CANARY_DAY * DAY)])
        found["appends"] = State(lake, None)
        compact()
        found["absent"] = State(lake, None)
        run_task(lake, "index", ATTRIBUTE_INDEX.name, TaskOptions(thorough=True))
        index = lake.catalog.snapshot(ATTRIBUTE_INDEX)
        found["whole"] = State(lake, index)
        add([*some_spans(rng, 10, 1), *second[:6], *some_spans(rng, 20, 24)])
        add([*second[4:8], *first[:2]])
        found["partial"] = State(lake, index)
        compact()
        found["stale"] = State(lake, index)
        yield found


@contextmanager
def small_row_groups():
    profile = TRACE_SPANS.profile
    object.__setattr__(TRACE_SPANS, "profile", replace(profile, row_group_rows=24))
    try:
        yield
    finally:
        object.__setattr__(TRACE_SPANS, "profile", profile)


moments = st.builds(
    lambda hour, quarters: (NOON + hour * HOUR + quarters * 250 * MS) // 1000,
    st.integers(0, 1),
    st.integers(-1, 17),
)
scopes = st.sampled_from([SCOPES, ("span",), ("resource", "span"), ("event", "link")])
keys = st.sampled_from([*KEYS, "absent"])
texts = st.sampled_from(["", "x", '"x"', "story", "200", PROMPT])
orderings = st.sampled_from(["=", "!=", "<", "<=", ">", ">="])
tests = st.one_of(
    st.builds(Attribute, keys, orderings, st.sampled_from(SINGLE), scopes),
    st.builds(Attribute, keys, st.sampled_from(["contains", "text", "whole_text"]), texts, scopes),
    st.builds(Attribute, keys, st.just("matches"), st.sampled_from(["x.?", ".*story.*"]), scopes),
    st.builds(Attribute, keys, st.just("exists"), st.just(""), scopes),
    st.builds(Compare, st.just("service_name"), orderings, st.sampled_from([*SERVICES, "none"])),
    st.builds(Compare, st.just("span_name"), st.just("contains"), st.sampled_from(["/", "none"])),
    st.builds(Compare, st.just("status_code"), orderings, st.just(2)),
    st.builds(Compare, st.just("duration_ns"), orderings, st.just(SECOND)),
    st.builds(Compare, st.just("start_time"), orderings, moments),
    st.builds(Between, st.just("start_time"), moments, moments),
    st.builds(OneOf, st.just("span_name"), st.sets(st.sampled_from(NAMES))),
)
filters = st.recursive(
    tests,
    lambda inner: (
        st.builds(Not, inner)
        | st.builds(And, st.lists(inner, max_size=3).map(tuple))
        | st.builds(Or, st.lists(inner, min_size=1, max_size=3).map(tuple))
    ),
    max_leaves=4,
)
column_lists = st.sampled_from(
    [
        [],
        [START_SECOND, "service_name", "status_code"],
        ["trace_id", "duration_ns"],
        ["span_name", "attributes", "events", START_SECOND],
    ]
)
attribute_lists = st.lists(st.builds(AttributeColumn, keys, scopes), max_size=2, unique=True)
NO_CANARY = Not(Compare("service_name", "=", CANARY_SERVICE))


def attribute_of(row, column):
    for scope in column.scopes:
        names = SCOPE_COLUMNS[scope]
        if len(names) == 2:
            lists = [(row[names[0]], row[names[1]])]
        else:
            lists = [(each["attributes"], each["attribute_types"]) for each in row[names[0]] or ()]
        for pairs, letters in lists:
            for (key, text), letter in zip(pairs or (), letters or "", strict=True):
                if key == column.key:
                    return {"text": text, "type": letter}
    return None


def expected(spans, where, columns, attributes):
    rows = filtered(spans, [where]).to_pylist()
    for row in rows:
        row[START_SECOND] = row["start_time"].replace(microsecond=0)
    return Counter(
        repr([*(row[name] for name in columns), *(attribute_of(row, a) for a in attributes)])
        for row in rows
    )


def given_rows(batches, columns, attributes):
    rows = Counter()
    for batch in batches:
        assert len(batch)
        assert batch.schema == batch_schema(columns, attributes)
        values = [column.to_pylist() for column in batch.columns]
        rows.update(repr([each[at] for each in values]) for at in range(len(batch)))
    return rows


EVERY_STATE = pytest.mark.parametrize("name", ["appends", "absent", "whole", "partial", "stale"])


@EVERY_STATE
@settings(max_examples=30)
@given(where=filters, columns=column_lists, attributes=attribute_lists, distinct=st.booleans())
def test_matching_spans_are_those_of_a_plain_scan(
    states, name, where, columns, attributes, distinct
):
    state = states[name]
    spans = state.distinct if distinct else state.stored
    right = expected(spans, And((where, NO_CANARY)), columns, attributes)
    batches = state.reader().matching(where, columns, attributes, distinct=distinct)
    assert given_rows(batches, columns, attributes) == right
    assert state.reader().estimate(where) >= right.total()


@EVERY_STATE
@settings(max_examples=6)
@given(ids=st.sets(st.sampled_from(TRACES)), where=filters, attributes=attribute_lists)
def test_traces_come_whole_however_small_the_batches(states, name, ids, where, attributes):
    state, columns = states[name], ["trace_id", "span_id", "attributes"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader_module, "_TRACE_BATCH_BYTES", 30_000)
        patch.setattr(reader_module, "_WORTH_A_ROUND_TRIP", 0)
        batches = list(state.reader().of_traces(ids, columns, attributes, where=where))
    right = expected(state.distinct, And((where, OneOf("trace_id", ids))), columns, attributes)
    assert given_rows(batches, columns, attributes) == right
    seen = [each for batch in batches for each in batch["trace_id"].unique().to_pylist()]
    assert len(seen) == len(set(seen))


@EVERY_STATE
@pytest.mark.parametrize("piece_bytes", [1, 2**20])
def test_repeats_are_dropped_across_batches_and_waves(states, name, piece_bytes, monkeypatch):
    monkeypatch.setattr(ranges, "PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(reader_module, "_WAVE_FILES", 1)
    state, attributes = states[name], [AttributeColumn("a")]
    where = Not(Attribute("b", "contains", "story"))
    batches = state.reader().matching(where, ["span_id"], attributes, canaries=True)
    right = expected(state.distinct, where, ["span_id"], attributes)
    assert given_rows(batches, ["span_id"], attributes) == right


def test_the_states_have_what_they_are_named_for(states):
    def covered(name):
        return {states[name].reader().index.covers(file) for file in states[name].snapshot.files()}

    assert covered("whole") == {True}
    assert covered("partial") == {True, False}
    assert False in covered("stale")
    assert all(len(states[n].stored) > len(states[n].distinct) for n in ("appends", "partial"))


def test_a_span_sent_again_has_the_version_of_its_first_commit(states):
    state = states["appends"]
    versions = pa.concat_tables(state.reader().matching(ALWAYS, [VERSION_COLUMN], canaries=True))
    counts = Counter(versions[VERSION_COLUMN].to_pylist())
    assert [counts[version] for version in sorted(counts)] == [61, 61]


def explained(state, *question):
    with profiled("search") as profile:
        count = sum(map(len, state.reader().matching(*question)))
    plan = profile.explain()
    return count, {scan["table"] for scan in plan["scans"] if scan["files"]}, plan["span_reads"][0]


def test_the_index_alone_counts_by_service_and_time(states):
    where = And((Attribute("a", "exists"), Between("start_time", NOON // 1000, 2**60)))
    count, tables, read = explained(states["whole"], where, [START_SECOND, "service_name"])
    assert tables == {ATTRIBUTE_INDEX.name}
    assert read["spans_from_index"] == count > 0


@pytest.mark.parametrize(
    "where", [Compare("duration_ns", ">", 3000 * SECOND), Compare("service_name", "=", "none")]
)
def test_statistics_and_blooms_answer_for_what_no_span_has(states, where):
    assert explained(states["whole"], where, ["trace_id"])[:2] == (0, set())


def test_an_estimate_spares_the_next_question_its_lookup(states):
    reader, where = states["whole"].reader(), Attribute("a", "=", 404)
    estimate = reader.estimate(where)
    with profiled("search") as profile:
        assert estimate >= sum(map(len, reader.matching(where, ["trace_id"]))) > 0
    assert {scan.table for scan in profile.scans} == {TRACE_SPANS.name}


def test_keys_and_values_are_the_same_from_the_index_as_from_spans(lake):
    resource = {"host": "one", "both": "resource"}
    sent = [
        span(
            TRACES[n % 5],
            attributes={
                "code": n % 4,
                "text": PROMPT[: n * 10],
                "both" if n % 3 else "other": "span",
            },
            resource=resource,
        )
        for n in range(30)
    ]
    ingest(lake, sent)
    ingest(lake, sent[:5])
    window = {"start": moment(NOON - HOUR), "end": moment(NOON + HOUR)}
    keys = ("code", "text", "host", "both", "absent")
    queries = [AttributeKeys(**window), *(AttributeValues(key=key, **window) for key in keys)]
    queries.append(AttributeValues(key="both", prefix="sp", **window))

    def answers():
        return [Engine(lake.catalog, lake.spans).run(query).rows.to_pylist() for query in queries]

    from_spans = answers()
    assert from_spans[1][0] == {"value": "0", "type": "int", "count": 8}
    assert from_spans[-1] == [{"value": "span", "type": "string", "count": 20}]
    run_task(lake, "compact", TRACE_SPANS.name, TaskOptions(thorough=True))
    run_task(lake, "index", ATTRIBUTE_INDEX.name, TaskOptions(thorough=True))
    assert answers() == from_spans
    with profiled("search") as profile:
        answers()
    assert TRACE_SPANS.name not in {scan.table for scan in profile.scans if scan.files}


def test_late_spans_leave_compacted_files_settled(states):
    files = list(states["partial"].snapshot.files())
    assert settled_files(files) == {file for file in files if file.rewrites}


@pytest.mark.parametrize(("limit", "is_listed"), [(2**20, True), (100, False)])
def test_a_dictionary_counts_only_if_every_page_uses_it(limit, is_listed):
    sink = pa.BufferOutputStream()
    rows = pa.table({"text": [f"value {number}" for number in range(3000)]})
    pq.write_table(rows, sink, compression="zstd", dictionary_pagesize_limit=limit)
    data = sink.getvalue()
    start, end = extent(pq.read_metadata(data).row_group(0).column(0))
    listed = dictionary_bytes(data[start:end].to_pybytes(), "ZSTD")
    assert (listed is not None) == is_listed
    assert not listed or (as_entry("value 2999") in listed and as_entry("value") not in listed)
