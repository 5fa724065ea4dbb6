"""Generated traces, and random queries that come with their own meaning in plain Python.

Nothing here uses the product's parser or syntax tree. A query is its text and a function.
"""

import operator
import random
import re
from collections import defaultdict
from dataclasses import dataclass, field

from trace_platform_tests.spans import MINUTE, MS, NOON, SECOND, key_values, span, trace_id

KINDS = ("unspecified", "internal", "server", "client")
STATUSES = ("unset", "ok", "error")
SERVICES = ("web", "orders", "payments")
NAMES = ("GET /", "charge", "SELECT")
VALUES = (1, 2, 500, 2.0, 2.5, -3, "500", "eu", "us\nwest", "", True, False, None, ["eu", 2], [])
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=~": lambda text, pattern: bool(re.fullmatch(pattern, text, re.DOTALL)),
    "!~": lambda text, pattern: not re.fullmatch(pattern, text, re.DOTALL),
}


@dataclass(eq=False)
class Span:
    trace_id: str
    id: int
    parent: int | None
    service: str
    name: str
    kind: int
    status: int
    start: int
    sent_duration: int
    attributes: dict
    resource: dict
    events: list
    trace: list = field(repr=False)

    @property
    def duration(self):
        return max(self.sent_duration, 0)

    def ancestors(self):
        by_id, found, current = {each.id: each for each in self.trace}, [], self
        while (current := by_id.get(current.parent)) and current not in found:
            found.append(current)
        return found

    def sent(self):
        events = [
            {"name": name, "time_unix_nano": self.start + 1, "attributes": key_values(attributes)}
            for name, attributes in self.events
        ]
        return span(
            self.trace_id,
            id=self.id,
            parent=self.parent,
            name=self.name,
            service=self.service,
            start=self.start,
            duration=self.sent_duration,
            attributes=self.attributes,
            resource=self.resource,
            kind=self.kind,
            events=events,
            **({"status": {"code": self.status}} if self.status else {}),
        )


def traces(count, seed=1):
    """Over ten minutes from `NOON`, with lost parents, cycles, and clocks that run backwards."""
    rng, made = random.Random(seed), []
    for number in range(count):
        trace, begin = [], NOON + rng.randrange(10 * MINUTE)
        size = rng.randint(1, 9)
        for id in range(1, size + 1):
            parent = rng.randint(max(1, id - 3), id - 1) if id > 1 else None
            if rng.random() < 0.15:
                parent = rng.choice([99, *(n for n in range(1, size + 1) if n != id)])
            events = [
                (rng.choice(["exception", "retry"]), {"a": rng.choice(VALUES)})
                for _ in range(rng.choice([0, 0, 1, 2]))
            ]
            trace.append(
                Span(
                    trace_id(number),
                    id,
                    parent,
                    rng.choice(SERVICES),
                    rng.choice(NAMES),
                    rng.randrange(len(KINDS)),
                    rng.choice([0, 0, 1, 2]),
                    begin + rng.randrange(rng.choice([SECOND, SECOND, 90 * SECOND])),
                    rng.choice([-MS, 0, 5 * MS, rng.randrange(2 * SECOND), rng.randrange(20 * MS)]),
                    {key: rng.choice(VALUES) for key in "ab" if rng.random() < 0.8},
                    {"a": rng.choice([2, "eu"])} if rng.random() < 0.3 else {},
                    events,
                    trace,
                )
            )
        made.append(trace)
    return made


def start_of(trace):
    return min(each.start for each in trace)


def is_number(value):
    return type(value) in (int, float)


def compare(symbol, left, right):
    if isinstance(left, list):
        opposite = {"!=": "=", "!~": "=~"}.get(symbol)
        found = any(compare(opposite or symbol, each, right) for each in left)
        return not found if opposite else found
    alike = type(left) is type(right) or (is_number(left) and is_number(right))
    return alike and OPERATORS[symbol](left, right)


def _root(span, name):
    roots = [each for each in span.trace if each.parent is None]
    return getattr(roots[0], name) if roots else ""


def _trace_duration(span):
    return max(each.start + each.duration for each in span.trace) - start_of(span.trace)


def _literal(value):
    return f"`{value}`" if isinstance(value, str) else str(value).lower()


def _test(rng):
    """An operator and a constant that it takes."""
    value = rng.choice([1, 2, 2.0, 2.25, 500, -3, "500", "eu", "", True])
    if rng.random() < 0.2:
        return rng.choice(["=~", "!~"]), rng.choice(["e.", "u", "us.*", "5\\d+|", ".*"])
    return rng.choice(list(OPERATORS)[: 2 if value is True else 6]), value


def _comparison(rng):
    symbol, value = _test(rng)
    test = f"{symbol} {_literal(value)}"
    order, equal = rng.choice(list(OPERATORS)[:6]), rng.choice(["=", "!="])
    is_ordered, is_equal = OPERATORS[order], OPERATORS[equal]
    service, name, code = rng.choice(SERVICES), rng.choice(NAMES), rng.randrange(3)
    millis = rng.choice([0, 5, 1000])

    def total(s):
        a, b = s.attributes.get("a"), s.attributes.get("b")
        return is_number(a) and is_number(b) and is_ordered(a * 2 - b, 2)

    def passes(*maps):
        return any(compare(symbol, each.get("a"), value) for each in maps)

    def children(s):
        return sum(each.parent == s.id for each in s.trace)

    return rng.choice(
        [
            (f"span.a {test}", lambda s: passes(s.attributes)),
            (f"span.a {test}", lambda s: passes(s.attributes)),
            (f"resource.a {test}", lambda s: passes(s.resource)),
            (f".a {test}", lambda s: passes(s.attributes, s.resource)),
            (f"span.b {equal} nil", lambda s: is_equal(s.attributes.get("b") is None, True)),
            (f"span.a * 2 - span.b {order} 2", total),
            (f'resource.service.name {equal} "{service}"', lambda s: is_equal(s.service, service)),
            (f'"{name}" {order} name', lambda s: is_ordered(name, s.name)),
            (f"status {equal} {STATUSES[code]}", lambda s: is_equal(s.status, code)),
            (f"span:kind {equal} {KINDS[code]}", lambda s: is_equal(s.kind, code)),
            (f"duration {order} {millis}ms", lambda s: is_ordered(s.duration, millis * MS)),
            (f'statusMessage {equal} ""', lambda s: equal == "="),
            (f"span:childCount {order} 1", lambda s: is_ordered(children(s), 1)),
            ("nestedSetParent < 0", lambda s: s.parent is None),
            (f"trace:duration {order} 2s", lambda s: is_ordered(_trace_duration(s), 2 * SECOND)),
            (f'rootName {equal} "{name}"', lambda s: is_equal(_root(s, "name"), name)),
            (f'trace:rootService = "{service}"', lambda s: _root(s, "service") == service),
            (
                f'!!(event:name = "retry" && event.a {test})',
                lambda s: passes(*(values for event, values in s.events if event == "retry")),
            ),
        ]
    )


def condition(rng, depth=2):
    """Text, and whether it holds of a span."""
    roll = rng.random()
    if not depth or roll < 0.55:
        return _comparison(rng)
    (a, first), (b, second) = condition(rng, depth - 1), condition(rng, depth - 1)
    if roll < 0.67:
        return f"!({a})", lambda s: not first(s)
    if roll < 0.82:
        return f"({a} && {b})", lambda s: first(s) and second(s)
    return f"({a} || {b})", lambda s: first(s) or second(s)


RELATIONS = {
    ">": lambda left, right: right.parent == left.id,
    "<": lambda left, right: left.parent == right.id,
    ">>": lambda left, right: left in right.ancestors(),
    "<<": lambda left, right: right in left.ancestors(),
    "~": lambda left, right: left is not right and left.parent and left.parent == right.parent,
}


def _filter(rng):
    text, holds = condition(rng) if rng.random() < 0.9 else ("", lambda s: True)
    return f"{{ {text} }}", lambda spans: [s for s in spans if holds(s)]


def span_set(rng, depth=2):
    """Text, and the spans that it leaves of a set."""
    roll = rng.random()
    if not depth or roll < 0.35:
        return _filter(rng)
    if roll < 0.42:
        text, run = pipeline(rng, depth - 1)
        return f"({text})", lambda spans: [s for found in run(spans) for s in found]
    (a, first), (b, second) = span_set(rng, depth - 1), span_set(rng, depth - 1)
    symbol = rng.choice(["&&", "||", *(p + r for p in ("", "!", "&") for r in RELATIONS)])

    def combined(spans):
        left, right = first(spans), second(spans)
        if symbol in ("&&", "||"):
            return list({*left, *right}) if symbol == "||" or (left and right) else []
        pairs = [(x, y) for x in left for y in right if RELATIONS[symbol.lstrip("!&")](x, y)]
        related = {y for _, y in pairs}
        if symbol[0] == "!":
            return [y for y in right if y not in related]
        return list(related | {x for x, _ in pairs if symbol[0] == "&"})

    return f"({a} {symbol} {b})", combined


def _stage(rng, depth):
    """Text, and the sets that it makes of sets."""

    def keeping(test):
        return lambda sets: [each for each in sets if test(each)]

    def by(key):
        def split(sets):
            groups = defaultdict(list)
            for index, each in enumerate(sets):
                for s in each:
                    groups[index, repr(key(s))].append(s)
            return list(groups.values())

        return split

    def numbers(spans):
        return [s.attributes["a"] for s in spans if is_number(s.attributes.get("a"))]

    def mean(spans):
        return sum(s.duration for s in spans) / len(spans)

    text, narrow = span_set(rng, depth)
    return rng.choice(
        [
            (text, lambda sets: [found for each in sets if (found := narrow(each))]),
            (text, lambda sets: [found for each in sets if (found := narrow(each))]),
            ("count() > 1", keeping(lambda spans: len(spans) > 1)),
            ("avg(duration) < 100ms", keeping(lambda spans: mean(spans) < 100 * MS)),
            ("sum(span.a) != 2", keeping(lambda s: numbers(s) and sum(numbers(s)) != 2)),
            (
                "max(span.a) - min(span.a) < 3",
                keeping(lambda s: numbers(s) and max(numbers(s)) - min(numbers(s)) < 3),
            ),
            ("by(resource.service.name)", by(lambda s: s.service)),
            ("by(span.b)", by(lambda s: s.attributes.get("b"))),
            ("coalesce()", lambda sets: [[s for each in sets for s in each]] if sets else []),
            ("select(span.b)", lambda sets: sets),
        ]
    )


def pipeline(rng, depth=2):
    """Text, and the span sets that it leaves of a trace."""
    text, first = span_set(rng, depth)
    stages = [_stage(rng, min(depth, 1)) for _ in range(rng.choice([0, 0, 1, 2, 3]))]

    def run(spans):
        sets = [found] if (found := first(spans)) else []
        for _, stage in stages:
            sets = stage(sets)
        return sets

    return " | ".join([text, *(each for each, _ in stages)]), run
