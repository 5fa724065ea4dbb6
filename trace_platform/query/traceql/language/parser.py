"""Building a query's pipelines and metrics from the parse tree."""

from functools import lru_cache
from typing import cast

from trace_platform.query.traceql.language.source import (
    MAX_STAGES,
    Parsed,
    Source,
    branches,
    token,
)
from trace_platform.query.traceql.language.syntax import (
    NUMERIC,
    TRUE,
    Aggregate,
    AggregateFilter,
    Coalesce,
    Combination,
    CompareAttributes,
    Constant,
    Filter,
    GroupBy,
    Metric,
    OverTime,
    Pipeline,
    Rank,
    Relation,
    Select,
    SeriesArithmetic,
    Stage,
    Statement,
    Structural,
    Threshold,
    Type,
    walk,
)
from trace_platform.query.traceql.language.terms import AGGREGATES, COMPARISONS, Terms

MAX_GROUP_BY = 8
MAX_COMPARED_VALUES = 1000

_COUNTING = ("rate", "count_over_time")
_MEASURING = tuple(
    f"{name}_over_time" for name in ("sum", "min", "max", "avg", "quantile", "histogram")
)
_RANKING = ("topk", "bottomk")
_METRICS = (*_COUNTING, *_MEASURING, "compare")
_FUNCTIONS = (*AGGREGATES, "by", "select", "coalesce", *_METRICS, *_RANKING)
_RELATIONS = (">", "<", ">>", "<<", "~")


@lru_cache(maxsize=128)
def parse(text: str) -> Statement:
    """The syntax tree of a query. Raises `TraceQLError` if the query is not valid."""
    return _Parser(Source(text)).statement()


def is_metrics(text: str) -> bool:
    """Whether a query gives time series, and not traces."""
    return isinstance(parse(text).body, Metric)


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source, self._terms = source, Terms(source)

    def statement(self) -> Statement:
        tree = self._source.parse()
        for call in tree.find_data("call"):
            if token(call) not in _FUNCTIONS:
                cause = f"there is no such function. These exist: {', '.join(_FUNCTIONS)}."
                self._source.refuse(call, cause)
        body, *with_clause = branches(tree)
        hints = tuple(
            (str(token(hint)), self._constant(branches(hint)[0]))
            for clause in with_clause
            for hint in branches(clause)
        )
        if _calls(body, *_METRICS, *_RANKING):
            return Statement(self._metric(body), hints)
        return Statement(self._pipeline(_stages(body)), hints)

    def _pipeline(self, nodes: list[Parsed]) -> Stage:
        if len(nodes) > MAX_STAGES:
            self._source.refuse(nodes[MAX_STAGES], f"a pipeline may have {MAX_STAGES} stages.")
        stages = tuple(map(self._stage, nodes))
        if stages[0] == Coalesce():
            self._source.refuse(nodes[0], "a pipeline cannot start with coalesce().")
        return stages[0] if len(stages) == 1 else Pipeline(stages)

    def _stage(self, node: Parsed) -> Stage:
        match str(token(node)) if node.data == "call" else None:
            case "coalesce":
                self._arguments(node, 0, 0, "coalesce()")
                return Coalesce()
            case "select":
                arguments = self._arguments(node, 1, 100, "select(span.a, resource.b)")
                return Select(tuple(map(self._terms.field, arguments)))
            case "by":
                groups = tuple(
                    GroupBy(
                        self._terms.of_span(each, self._terms.term(each)),
                        f"by({self._source.text_of(each)})",
                    )
                    for each in self._arguments(node, 1, MAX_GROUP_BY, "by(name)")
                )
                return groups[0] if len(groups) == 1 else Pipeline(groups)
        if node.data == "parentheses" or any(node.find_data("braces")):
            return self._span_set(node)
        condition = Terms(self._source, of_sets=True).condition(node)
        if not any(isinstance(each, Aggregate) for each in walk(condition)):
            self._source.refuse(
                node, "expected a { … } filter, or an aggregate such as count() > 1."
            )
        return AggregateFilter(condition)

    def _span_set(self, node: Parsed) -> Stage:
        inner = branches(node)
        match node.data:
            case "braces":
                return Filter(self._terms.condition(inner[0]) if inner else TRUE)
            case "parentheses":
                return self._pipeline(_stages(inner[0]))
            case "either" | "both":
                symbol = "||" if node.data == "either" else "&&"
                return Combination(symbol, tuple(map(self._span_set, inner)))
            case "binary":
                written = token(node)
                if (relation := written.lstrip("!&")) not in _RELATIONS:
                    cause = f"{written} cannot join span sets; use &&, ||, >, <, >>, << or ~."
                    self._source.refuse(written, cause)
                left, right = map(self._span_set, inner)
                negated, union = written.startswith("!"), written.startswith("&")
                return Structural(cast(Relation, relation), left, right, negated, union)
        cause = "expected a { … } filter, or a pipeline in parentheses"
        raise self._source.error(node, f"{cause}, but found {self._source.quote(node)}.")

    def _metric(self, node: Parsed) -> Metric:
        """Stages of spans, then one that makes series of them, then stages of series."""
        nodes = _stages(node)
        if len(nodes) > MAX_STAGES:
            self._source.refuse(nodes[MAX_STAGES], f"a pipeline may have {MAX_STAGES} stages.")
        first = next(at for at, each in enumerate(nodes) if _calls(each, *_METRICS, *_RANKING))
        series: Metric | None = None
        for stage in nodes[first:]:
            head, thresholds = _without_thresholds(stage)
            function = str(token(head)) if head.data == "call" else None
            if series is not None:
                if function not in _RANKING:
                    self._source.refuse(head, "only topk() and bottomk() can follow a metric.")
                [count] = self._arguments(head, 1, 1, f"{function}(10)")
                kept = self._integer(count, 1, 2**63 - 1)
                series = Rank(self._plain(head, series), kept, largest=function == "topk")
            elif function in _RANKING:
                self._source.refuse(head, f"{function}() must follow a metric, such as rate().")
            elif first and function:
                series = self._function(head, self._pipeline(nodes[:first]))
            elif first:
                cause = "in arithmetic, put each query in parentheses: ({ … } | rate()) * 60."
                self._source.refuse(head, cause)
            else:
                series = self._series(head)
            for comparison in thresholds:
                value = self._threshold(branches(comparison)[1])
                series = Threshold(self._plain(comparison, series), str(token(comparison)), value)
        assert series is not None
        return series

    def _series(self, node: Parsed) -> Metric:
        if node.data == "parentheses":
            return self._metric(branches(node)[0])
        if node.data == "unary" and token(node) == "-":
            return SeriesArithmetic("*", -1.0, self._operand(branches(node)[0]))
        if node.data != "binary":
            self._source.refuse(node, "expected spans and then a function, as in { … } | rate().")
        if token(node) not in ("+", "-", "*", "/"):
            self._source.refuse(token(node), "series can be combined with +, -, * and / only.")
        return SeriesArithmetic(str(token(node)), *map(self._operand, branches(node)))

    def _operand(self, node: Parsed) -> Metric | float:
        if _calls(node, *_METRICS, *_RANKING):
            return self._plain(node, self._series(node))
        if any(node.find_data("duration")):
            self._source.refuse(node, "arithmetic on series takes plain numbers, not durations.")
        return self._number(node)

    def _threshold(self, node: Parsed) -> float:
        """Series measure durations in seconds."""
        if not any(node.find_data("duration")):
            return self._number(node)
        if any(node.find_data("binary")):
            self._source.refuse(node, "series can be compared with one duration, not with a sum.")
        return self._number(node) / 1e9

    def _plain(self, node: Parsed, series: Metric) -> Metric:
        if isinstance(series, CompareAttributes):
            self._source.refuse(node, "compare() must be the last part of a query.")
        return series

    def _function(self, node: Parsed, spans: Stage) -> Metric:
        function = str(token(node))
        if function == "compare":
            return self._compare(node, spans)
        if function not in _METRICS:
            self._source.refuse(node, f"{function}() cannot take a metric as its argument.")
        grouping = [each for by in branches(node)[1:] for each in branches(branches(by)[0])]
        if branches(node)[1:] and not 1 <= len(grouping) <= MAX_GROUP_BY:
            self._source.refuse(branches(node)[1], f"by() takes 1 to {MAX_GROUP_BY} fields.")
        by = tuple(dict.fromkeys(map(self._terms.field, grouping)))
        if function in _COUNTING:
            self._arguments(node, 0, 0, f"{function}()")
            return OverTime(spans, function, by=by)
        if function == "quantile_over_time":
            operand, *rest = self._arguments(node, 2, 21, f"{function}(duration, 0.5, 0.99)")
        else:
            operand, *rest = self._arguments(node, 1, 1, f"{function}(duration)")
        for each in rest:
            if not 0 <= self._number(each) <= 1:
                self._source.refuse(each, "a quantile is from 0 to 1.")
        quantiles = tuple(dict.fromkeys(map(self._number, rest)))
        return OverTime(spans, function, self._terms.measure(operand), quantiles, by)

    def _compare(self, node: Parsed, spans: Stage) -> CompareAttributes:
        usage = "compare({ … }), compare({ … }, 10) or compare({ … }, 10, start, end)"
        chosen, *numbers = self._arguments(node, 1, 4, usage)
        selection = self._span_set(chosen)
        if not isinstance(selection, Filter) or len(numbers) == 2:
            self._source.refuse(node, f"write it like {usage}.")
        top = self._integer(numbers[0], 1, MAX_COMPARED_VALUES) if numbers else 10
        start, end = [self._integer(each, 0, 2**63 - 1) for each in numbers[1:]] or (0, 0)
        if (start or end) and start >= end:
            self._source.refuse(numbers[1], "the selection's start must be before its end.")
        return CompareAttributes(spans, selection.condition, top, (start, end) if end else None)

    def _arguments(self, node: Parsed, least: int, most: int, usage: str) -> list[Parsed]:
        arguments, *grouping = branches(node)
        if grouping and token(node) not in (*_COUNTING, *_MEASURING):
            self._source.refuse(grouping[0], f"{token(node)}() cannot be followed by by().")
        if not least <= len(branches(arguments)) <= most:
            limit = f", with {most} arguments at most" if most > 4 else ""
            self._source.refuse(node, f"write it like {usage}{limit}.")
        return branches(arguments)

    def _constant(self, node: Parsed) -> Constant:
        term = self._terms.term(node)
        if not isinstance(term, Constant):
            self._source.refuse(node, f"expected a constant, but found {self._source.quote(node)}.")
        return term

    def _number(self, node: Parsed) -> float:
        constant = self._constant(node)
        if constant.type not in NUMERIC:
            self._source.refuse(node, f"expected a number, but found {constant.type}.")
        return float(cast(float, constant.value))

    def _integer(self, node: Parsed, least: int, most: int) -> int:
        constant = self._constant(node)
        if constant.type is not Type.INTEGER or not least <= cast(int, constant.value) <= most:
            limit = f" to {most:,}" if most < 2**32 else " up"
            self._source.refuse(node, f"expected a whole number from {least}{limit}.")
        return cast(int, constant.value)


def _stages(node: Parsed) -> list[Parsed]:
    return branches(node) if node.data == "pipeline" else [node]


def _calls(node: Parsed, *functions: str) -> bool:
    return any(token(call) in functions for call in node.find_data("call"))


def _without_thresholds(node: Parsed) -> tuple[Parsed, list[Parsed]]:
    """Splits `rate() > 1 < 5` into `rate()` and its comparisons, in their order."""
    comparisons: list[Parsed] = []
    while node.data == "binary" and token(node) in COMPARISONS:
        comparisons.insert(0, node)
        node = branches(node)[0]
    return node, comparisons
