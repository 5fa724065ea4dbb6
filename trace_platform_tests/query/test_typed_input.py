"""Conditions and durations as people type them, and attributes that are arrays."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.job import TaskOptions
from trace_platform.maintenance.runner import run_tasks
from trace_platform.maintenance.tasks.delete import TracesToDelete as Doomed
from trace_platform.maintenance.tasks.delete import delete_traces
from trace_platform.query.jaeger.parameters import Parameters
from trace_platform.query.jaeger.search import v1_search
from trace_platform.query.search.traces import Search
from trace_platform.query.selection import Selection
from trace_platform.query.stats.spans import SpanStats
from trace_platform.query.where import parse
from trace_platform_tests.spans import HOUR, NOON, ingest, key_values, moment, span, trace_id

WINDOW = {"start": moment(NOON - HOUR), "end": moment(NOON + HOUR)}


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("tier != 'gold'", 'tier != "gold"'),
        ("span:'a b'='1'", 'span:"a b" = "1"'),
        (r"""k = 'it''s \'"x"\n'""", r'''k = "it's '\"x\"\n"'''),
        ("k = ''", 'k = ""'),
        ("k = O'Brien", '''k = "O'Brien"'''),
        ("@service == 'a b'", '@service = "a b"'),
        ("a==1&&b<>2||!c", "a = 1 AND b != 2 OR NOT c"),
        ("a≠1 and b≥2", "a != 1 AND b >= 2"),
        ("k > 1e3 or k < .5", "k > 1000.0 OR k < 0.5"),
        ("k = 12e4", 'k = "12e4"'),
        ("k >= 2024-01-31", 'k >= "2024-01-31"'),
        ("aws:id = http://a/* and 'a:b'", '"aws:id" = "http://a/*" AND "a:b"'),
        (
            "(@duration > 1 h 5 min) or @duration<500 ms && k",
            "@duration>65m OR @duration<0.5s AND k",
        ),
    ],
)
def test_other_spellings_mean_the_same(typed, plain):
    assert repr(parse(typed)) == repr(parse(plain))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("tier != \u201cgold\u201d", "straight quotes"),
        ("tier != \u2018solid gold\u2019", "straight quotes"),
        ("`tier` = gold", "straight quotes"),
        ("tier = 'gold", "close each quote"),
        ("span:'tier = gold", "close each quote"),
        *((text, "key = value") for text in ("tier:gold", "NOT tier: gold", 'tier:"gold"')),
        *((text, "key = value") for text in ("span:tier:gold", "@service:shop", "code:>500")),
        *((text, "AND or OR") for text in ("a = 1, b = 2", "a = 1 & b", "a|b", "{a=1}")),
        ("k LIKE 'a%'", "k ~ part"),
        *((text, "OR k = b") for text in ("k in (a, b)", 'k = ["a"]')),
        ("k IS NULL", "NOT k"),
        *((text, "plain number") for text in ("duration > 500ms", "k < 1,000")),
        ("k => 1", ">="),
        ("@duration > 1 5 s", "not a duration"),
    ],
)
def test_what_would_be_misread_is_refused_with_a_hint(text, hint):
    with pytest.raises(InvalidInputError, match=hint):
        parse(text)


@given(st.text())
def test_any_text_can_be_put_in_single_quotes(text):
    quoted = text.replace("\\", "\\\\").replace("'", "''")
    assert parse(f"k = '{quoted}'").value == text


def test_durations_are_read_as_the_pages_print_them():
    printed = {"12 ns": 12, "1.5 \u00b5s": 1500, "1.5\u03bcs": 1500, "500\u00a0ms": 5 * 10**8}
    printed |= {"1.2 s": 12 * 10**8, "1min": 60 * 10**9, "1 h 5 min": 3900 * 10**9}
    printed |= {"2 d": 48 * HOUR, "2 hours": 2 * HOUR, "1m5ms": 60_005 * 10**6}
    assert {text: times.parse_duration_ns(text) for text in printed} == printed
    for text in ("5", "1,5 s", "1 000 ms", "1 M", "1 month", "1 m s", "-1 s"):
        with pytest.raises(InvalidInputError, match="not a duration"):
            times.parse_duration_ns(text)


ARRAYS = {
    "alone": ["req-7"],
    "longer": ["req-77"],
    "second": ['say "é"', "req-7"],
    "scalar": "req-7",
    "text": '["req-7"]',
    "empty": [],
    "map": {"req-7": "req-7"},
    "deeper": [["req-7"]],
    "numbers": [7, 2.0, True],
    "with bytes": [b"\0", "req-7", float("inf")],
}
HAVE_IT = {"alone", "second", "scalar", "with bytes", "event"}


@pytest.mark.parametrize("indexed", [True, False])
def test_an_array_matches_by_its_elements(platform, indexed):
    for name, value in ARRAYS.items():
        ingest(platform.lake, [span(trace_id(name), name=name, attributes={"k": value})])
    events = [{"attributes": key_values({"k": ["a", "req-7"]})}]
    ingest(platform.lake, [span(trace_id("event"), name="event", events=events)])
    if indexed:
        list(run_tasks(platform.lake, "all", options=TaskOptions(thorough=True)))

    def names(query):
        return set(platform.engine.run(query).rows["root_name"].to_pylist())

    for where, expected in {
        "k = 'req-7'": HAVE_IT,
        "k != 'req-7'": set(ARRAYS) - HAVE_IT,
        """k = 'say "é"'""": {"second"},
        """k ~ 'y "é'""": {"second"},
        "k = 7 and k = 2 and k = true": {"numbers"},
        "k = '7'": set(),
        "k > 6": {"numbers", "with bytes"},
    }.items():
        search = Search(selection=Selection(where=(where,)), **WINDOW)
        assert names(search) == names(replace(search, match="span")) == expected, where
        stats = SpanStats(selection=search.selection, group_by=("operation",), **WINDOW)
        assert set(platform.engine.run(stats).rows["operation"].to_pylist()) == expected, where
    for value, expected in {"req-7": HAVE_IT, "2": {"numbers"}}.items():
        assert names(v1_search(Parameters([("tag", f"k:{value}")]), WINDOW["end"])) == expected
        doomed = Doomed(attributes=[("k", value)])
        assert delete_traces(platform.lake, doomed, TaskOptions(dry_run=True)).traces == len(
            expected
        )


@pytest.mark.parametrize("value", ["True", "null", "None", "a*", "[a,b]", "{id}", "1;"])
def test_a_bare_value_is_text_whatever_it_looks_like(value):
    assert parse(f"k = {value}") == parse(f'k = "{value}"')
