"""Each question of an incident, as our API and as Tempo's take it, with the check of its answer."""

import base64
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from trace_platform.times import MINUTE, SECOND
from trace_platform.workloads import tempo_questions
from trace_platform.workloads.incident import answers
from trace_platform.workloads.incident.answers import NewestTraces, Series
from trace_platform.workloads.incident.copies import RARE_VALUE, Copies, RecordedSpan
from trace_platform.workloads.questions import Question, Reply, window
from trace_platform.workloads.tempo_questions import in_service, quoted
from trace_platform.workloads.truth import PAGE, WrongAnswerError

_LOOKUPS = 50
_LONG_SECONDS = 3000
_PERCENTILE_TOLERANCE = 0.01
_TEMPO_PERCENTILE_TOLERANCE = 0.5
"""Its histogram's buckets double in size."""


@dataclass(frozen=True)
class IncidentQuestion:
    """One row of the benchmark: the requests that ask the same thing of us and of Tempo."""

    name: str
    text: str
    ours: Sequence[Question]
    tempos: Sequence[Question]
    """Each side's are asked in turn, and then again."""


def incident_questions(copies: Copies) -> Iterator[IncidentQuestion]:
    ask, spans = _Asker(copies), copies.spans
    yield _lookups(copies)

    def passing(test: Callable[[RecordedSpan], bool]) -> NewestTraces:
        return answers.newest_traces(copies, filter(test, spans))

    yield ask.search("errors", "status = error", passing(lambda s: s.failed), errors="true")

    key, part = quoted(copies.rare_key), RARE_VALUE[6:-2]
    rare = answers.newest_traces(copies, [copies.rare_span], [copies.rare_copy])
    equal = f"{key} = {quoted(RARE_VALUE)}"
    yield ask.search("rare_equal", f"span.{equal}", rare, where=f"span:{equal}")
    yield ask.search(
        "rare_substring", f'span.{key} =~ ".*{part}.*"', rare, where=f'span:{key} ~ "{part}"'
    )
    yield ask.traceql_search("regex", f'{{ span.{key} =~ "order-[0-9a-f]+-needle-[0-9]+" }}', rare)

    status = _commonest((s.numbers for s in spans), r"http\.(response\.)?status_code")
    above = f"{quoted(status)} > 590"
    high = passing(lambda s: s.numbers.get(status, 0) > 590)
    yield ask.search("comparison", f"span.{above}", high, where=f"span:{above}")
    longer = f"duration > {_LONG_SECONDS}s"
    long = passing(lambda s: s.duration_ns > _LONG_SECONDS * 10**9)
    yield ask.search("long_span", longer, long, where=f"@{longer}", match="span")
    absent = "no-such-service"
    none = passing(lambda s: s.service == absent)
    yield ask.search("absent_service", in_service(absent), none, service=absent)

    method = _commonest((s.texts for s in spans), r"http\.(request\.)?method")
    counts = answers.by_minute(copies, lambda s: s.texts.get(method), len)
    counting = f"{{}} | count_over_time() by (span.{quoted(method)})"
    by_method = ask.traceql_metrics("traceql_by_attribute", counting, counts)
    ours = ask.stats(f"attribute:{method}", lambda row: row["count"], counts)
    yield replace(by_method, name="count_by_attribute", ours=[ours])

    service = "resource.service.name"
    p95s = answers.by_minute(
        copies, lambda s: s.service, lambda some: answers.duration_percentile(some, 95) / 1e9
    )
    quantile = f"{{}} | quantile_over_time(duration, 0.95) by ({service})"
    by_service = ask.traceql_metrics("traceql_quantile", quantile, p95s, is_exact=False)
    ours = ask.stats("service", lambda row: row["p95_ns"] / 1e9, p95s, _PERCENTILE_TOLERANCE)
    yield replace(by_service, name="p95_by_service", ours=[ours])

    yield from _traceql_searches(ask, copies, method)
    yield by_method
    rates = answers.by_minute(copies, lambda s: s.service, lambda some: len(some) / 60)
    yield ask.traceql_metrics("traceql_rate", f"{{}} | rate() by ({service})", rates)
    yield by_service


def _traceql_searches(ask: "_Asker", copies: Copies, method: str) -> Iterator[IncidentQuestion]:
    """The slowest hundredth of the commonest request, and of the commonest call."""
    requests = defaultdict[tuple[str, str], list[RecordedSpan]](list)
    calls = defaultdict[tuple[str, str], list[RecordedSpan]](list)
    by_id = {(span.trace_id, span.span_id): span for span in copies.spans}
    for span in copies.spans:
        if method in span.texts:
            requests[span.service, span.texts[method]].append(span)
        parent = by_id.get((span.trace_id, span.parent_id))
        if parent and parent.service != span.service:
            calls[parent.service, span.service].append(span)

    def slowest(spans: Sequence[RecordedSpan]) -> tuple[str, NewestTraces]:
        least = answers.duration_percentile(spans, 99)
        slow = (span for span in spans if span.duration_ns >= least)
        return f"duration >= {least}ns", answers.newest_traces(copies, slow)

    if requests:
        service, value = max(requests, key=lambda key: len(requests[key]))
        slow, true = slowest(requests[service, value])
        tests = f"{in_service(service)} && span.{quoted(method)} = {quoted(value)} && {slow}"
        yield ask.traceql_search("traceql_search", f"{{ {tests} }}", true)
    if calls:
        caller, called = max(calls, key=lambda key: len(calls[key]))
        slow, true = slowest(calls[caller, called])
        query = f"{{ {in_service(caller)} }} > {{ {in_service(called)} && {slow} }}"
        yield ask.traceql_search("traceql_structural", query, true)


def _lookups(copies: Copies) -> IncidentQuestion:
    chance, traces = random.Random(0), defaultdict[bytes, list[bytes]](list)
    for span in copies.spans:
        traces[span.trace_id].append(span.span_id)

    def lookup(trace: bytes, copy: int) -> tuple[Question, Question]:
        trace_id = copies.id_in(copy, trace)
        true = sorted(copies.id_in(copy, span_id) for span_id in traces[trace])

        def check(document: Any, as_hex: Callable[[str], str]) -> None:
            found = [
                as_hex(span["spanId"])
                for resource in document.get("resourceSpans", ())
                for scope in resource["scopeSpans"]
                for span in scope["spans"]
            ]
            if sorted(found) != true:
                raise WrongAnswerError(f"Trace {trace_id} came back with {len(found)} spans.")

        return (
            Question(f"/v1/traces/{trace_id}", lambda reply: check(reply.json(), str)),
            Question(
                f"/api/v2/traces/{trace_id}",
                lambda reply: check(reply.json()["trace"], lambda id_: base64.b64decode(id_).hex()),
            ),
        )

    chosen = chance.choices(list(traces), k=_LOOKUPS)
    ours, tempos = zip(
        *(lookup(each, chance.randrange(copies.count)) for each in chosen), strict=True
    )
    return IncidentQuestion("trace_by_id", "a different trace each time", ours, tempos)


class _Asker:
    """Writes requests about the whole time of the copies."""

    def __init__(self, copies: Copies) -> None:
        self._start, self._end = copies.start_ns // 1000, copies.end_ns // 1000
        self._window = window(self._start, self._end)

    def search(self, name: str, test: str, true: NewestTraces, **ours: str) -> IncidentQuestion:
        """Tempo is given the test in TraceQL, and `/v1/traces` the other parameters."""
        question = Question(
            f"/v1/traces?{urlencode({**self._window, **ours, 'limit': PAGE})}",
            lambda reply: true.check([trace["trace_id"] for trace in reply.json()["traces"]]),
        )
        return replace(self.traceql_search(name, f"{{ {test} }}", true), ours=[question])

    def traceql_search(self, name: str, query: str, true: NewestTraces) -> IncidentQuestion:
        tempos = tempo_questions.newest_traces(query, self._start, self._end, true.check)
        ours = replace(tempos, target=f"/tempo{tempos.target}")
        return IncidentQuestion(name, query, [ours], [tempos])

    def traceql_metrics(
        self, name: str, query: str, true: Series, *, is_exact: bool = True
    ) -> IncidentQuestion:
        target = tempo_questions.metrics_target(query, self._start, self._end, MINUTE)

        def question(prefix: str, tolerance: float) -> Question:
            return Question(
                prefix + target,
                lambda reply: answers.check_series(
                    _series(reply), true, 0 if is_exact else tolerance
                ),
            )

        ours = question("/tempo", _PERCENTILE_TOLERANCE)
        return IncidentQuestion(name, query, [ours], [question("", _TEMPO_PERCENTILE_TOLERANCE)])

    def stats(
        self, group: str, value_of: Callable[[Any], float], true: Series, tolerance: float = 0
    ) -> Question:
        def check(reply: Reply) -> None:
            found = {
                (row[group], int(datetime.fromisoformat(row["time"]).timestamp())): value_of(row)
                for row in reply.json()["rows"]
            }
            answers.check_series(found, true, tolerance)

        parameters = {**self._window, "step": "1m", "group_by": group}
        return Question(f"/v1/stats/spans?{urlencode(parameters)}", check)


def _series(reply: Reply) -> Series:
    found = tempo_questions.samples(reply, MINUTE)
    return {(group, start // SECOND): value for group, start, value in found}


def _commonest(attributes: Iterable[Iterable[str]], preferred: str) -> str:
    """The key that most spans have, of those that match the pattern if there are any."""
    counts = Counter(key for keys in attributes for key in keys)
    return max(
        counts, key=lambda key: (bool(re.fullmatch(preferred, key)), counts[key]), default="absent"
    )
