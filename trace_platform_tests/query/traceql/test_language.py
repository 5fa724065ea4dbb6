import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.query.traceql.language.parser import is_metrics, parse
from trace_platform.query.traceql.language.source import MAX_LENGTH, MAX_NESTING, TraceQLError
from trace_platform.query.traceql.language.syntax import Attribute, Constant, Type, fields_of


def test_tempos_examples_are_accepted_and_refused_alike(corpus):
    examples = yaml.safe_load((corpus.parent / "traceql/test_examples.yaml").read_text("utf-8"))
    for query in examples["valid"]:
        parse(query)
    for query in (*examples["parse_fails"], *examples["validate_fails"]):
        with pytest.raises(TraceQLError, match=r"line 1, column \d+: \S"):
            parse(query)


@pytest.mark.parametrize(
    ("query", "line", "column", "cause"),
    [
        ("", 1, 1, "found the end of the query"),
        ("{ span.a = 1", 1, 13, "expected '}'"),
        ("{ span.a == 1 }", 1, 11, "Equality is a single ="),
        ("{ span.a = 'x' }", 1, 12, "double quotes"),
        ('{ name = "x }', 1, 10, "never closed"),
        ('{ name = "x" &&\n  http.route = "/" }', 2, 3, "'http.route' is not a field"),
        ('{ status = "error" }', 1, 10, "a status cannot be compared with a string"),
        ("{ duration > 5parsecs }", 1, 14, "neither a number nor a duration"),
        ('{ name =~ "(a)\\\\1" }', 1, 11, "not an RE2"),
        ('{ name =~ "a)|(b" }', 1, 11, "not an RE2"),
        ("{ name =~ span.a }", 1, 8, "regular expression in quotes"),
        ("{ parent.a = 1 }", 1, 3, "not supported"),
        ("{ span.a = 1 / 0 }", 1, 12, "has no value"),
        ("{} | rate() * 60", 1, 6, "in parentheses"),
        ("{} | rat()", 1, 6, "no such function"),
        ("{} | quantile_over_time(duration, 99)", 1, 35, "from 0 to 1"),
        ("{} | rate() | { true }", 1, 15, "only topk"),
        ("{} | duration > 1s", 1, 6, "needs a single span"),
        ('{ name = "\ud800" }', 1, 11, "not valid Unicode"),
    ],
)
def test_an_error_gives_its_position_and_cause(query, line, column, cause):
    with pytest.raises(TraceQLError, match=cause) as raised:
        parse(query)
    assert (raised.value.line, raised.value.column) == (line, column)


def test_length_and_nesting_are_limited_but_a_long_list_is_not_nesting():
    with pytest.raises(TraceQLError, match="32,768 characters"):
        parse("{}" + " " * MAX_LENGTH)
    for deep in ("{" + "(" * 3000 + "true" + ")" * 3000 + "}", "{" + "!" * 3000 + "true}"):
        with pytest.raises(TraceQLError, match=f"{MAX_NESTING} levels"):
            parse(deep)
    with pytest.raises(TraceQLError, match="64 stages"):
        parse(" | ".join(["{}"] * 65))
    assert parse("{" + "(" * 60 + "true" + ")" * 60 + "}") == parse("{}")
    listed = parse("{" + " || ".join(f"span.a = {n}" for n in range(500)) + "}")
    assert len(listed.body.condition.operands) == 500


@pytest.mark.parametrize(
    ("written", "plainly"),
    [
        ("{ span.a || span.b && span.c }", "{ span.a = true || (span.b = true && span.c = true) }"),
        ("{ span.a > -2 ^ 2 + 7 / 2 * 2 }", "{ span.a > 2 }"),
        ("{ 1h30m > span:duration }", "{ duration < 5400s }"),
        ('{ trace:id = "AB" }', '{ trace:id = "' + "0" * 30 + 'ab" }'),
        ('{ name =~ "\\d\\\\." } // why', "/* what */ { name =~ `\\d\\.` }"),
        ("{.a}&&{.b}>>{.c}!~{.d}", "{ .a } && (({ .b } >> { .c }) !~ { .d })"),
        ("{}|rate()by(name)>.5|topk(1)", "(({} | rate() by (span:name)) > 0.5) | topk(1)"),
    ],
)
def test_other_spellings_mean_the_same(written, plainly):
    assert parse(written) == parse(plainly)


def test_names_may_be_quoted_in_part():
    query = parse('{ span.http."a b\\"".x-y/z = 1 } | rate() with(sample=true, exemplars=5)')
    assert fields_of(query.body) == [Attribute("span", 'http.a b".x-y/z')]
    assert dict(query.hints)["exemplars"] == Constant(Type.INTEGER, 5)


_PIECES = """{ } {} {} ( ) ( ) | | && || > >> !~ &< = =~ + - * / ^ ! , .a span.b name duration
    status error nil 1 0 1.5 1e999 2s "x" count() max by select coalesce() rate() topk compare with
    quantile_over_time (.a) (1) ({}|rate()) {.a=1}"""


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_PIECES.split()), max_size=9))
def test_any_text_parses_or_is_refused_with_a_position(pieces):
    for text in (" ".join(pieces), "{} | " + " ".join(pieces), "{ " + " ".join(pieces) + " }"):
        try:
            assert is_metrics(text) == any(word in text for word in ("rate", "compare", "quantile"))
        except TraceQLError as error:
            column = error.column
        else:
            column = 1
        assert 1 <= column <= len(text) + 1
