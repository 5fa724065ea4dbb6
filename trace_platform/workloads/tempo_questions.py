"""The benchmark's questions in the terms of Tempo's API, each with the check of its answer."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

from trace_platform import times
from trace_platform.workloads import questions
from trace_platform.workloads.llm_usage import Usage
from trace_platform.workloads.questions import Question, Reply
from trace_platform.workloads.truth import PAGE, Bucket, Dashboard, ExpectedSearch, Probe, Truth


def lookup(probe: Probe, fact: Callable[[Any], str] = itemgetter("key")) -> Question:
    def check(reply: Reply) -> None:
        spans = questions.spans_in(reply.json()["trace"], fact)
        probe.check((base64.b64decode(span[0]).hex(), *span[1:]) for span in spans)

    return Question(f"/api/v2/traces/{probe.trace_id}", check)


def search(truth: Truth, true: ExpectedSearch) -> Question:
    key, value = quoted(true.key), quoted(true.value)
    tests = {
        "newest": "",
        "service": in_service(true.value),
        "absent_service": in_service(true.value),
        "errors": "status = error",
        "substring": f'span.{key} =~ ".*{true.value}.*"',
        "comparison": f"span.{key} > {true.value}",
        "long_span": f"duration > {true.value}s",
    }
    query = f"{{ {tests.get(true.kind, f'span.{key} = {value}')} }}"
    return newest_traces(query, truth.start, truth.end, true.check)


def newest_traces(
    query: str, start: int, end: int, check: Callable[[Sequence[str]], None]
) -> Question:
    """A TraceQL search between two times in microseconds. `check` is given the page's ids."""

    def check_reply(reply: Reply) -> None:
        check([trace["traceID"].zfill(32) for trace in reply.json().get("traces", ())])

    # Without the hint Tempo gives the first traces that it finds, where we give the newest.
    parameters = {**_window(start, end), "q": f"{query} with (most_recent=true)", "limit": PAGE}
    return Question(f"/api/search?{urlencode(parameters)}", check_reply)


def dashboard(truth: Truth, true: Dashboard) -> Question:
    """One histogram for each status, from which counts, errors and percentiles all follow."""

    def check(reply: Reply) -> None:
        counts, errors = Counter[int](), Counter[int]()
        for status, start, count in samples(reply, truth.step):
            counts[start] += round(count)
            errors[start] += round(count) if status == "error" else 0
        true.check({start: Bucket(counts[start], errors[start]) for start in counts})

    test = "" if true.service is None else in_service(true.service)
    query = f"{{ {test} }} | histogram_over_time(duration) by (status)"
    return Question(metrics_target(query, truth.start, truth.end, truth.step), check)


def input_tokens(usage: Usage) -> Question:
    """By model. A TraceQL query has one measure, so this is a part of what a dashboard shows."""

    def check(reply: Reply) -> None:
        rows = (
            {"time": start, "model": model, "input_tokens": tokens}
            for model, start, tokens in samples(reply, usage.step)
        )
        usage.check(rows, ["input_tokens"])

    # Without the test, Tempo starts a sum anew after each span that lacks the attribute.
    tokens = "span.gen_ai.usage.input_tokens"
    query = f"{{ {tokens} != nil }} | sum_over_time({tokens}) by (span.gen_ai.request.model)"
    return Question(metrics_target(query, usage.start, usage.end, usage.step), check)


def metrics_target(query: str, start: int, end: int, step: int) -> str:
    parameters = {**_window(start, end), "q": query, "step": f"{step // times.SECOND}s"}
    return f"/api/metrics/query_range?{urlencode(parameters | {'exemplars': 0})}"


def samples(reply: Reply, step: int) -> Iterator[tuple[str | None, int, float]]:
    """The group, the start in microseconds and the value of each sample of a metrics answer.

    Tempo's API stamps a sample with the end of its step, and calls a missing attribute nil.
    """
    for series in reply.json().get("series", ()):
        labels = (
            each for each in series["labels"] if each["key"] not in ("p", "__name__", "__bucket")
        )
        group = next((label["value"].get("stringValue") for label in labels), None)
        for sample in series.get("samples", ()):
            if (value := sample.get("value")) not in (None, "NaN"):
                start = int(sample["timestampMs"]) * 1000 - step
                yield None if group == "nil" else group, start, float(value)


def in_service(name: str) -> str:
    return f"resource.service.name = {quoted(name)}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _window(start: int, end: int) -> dict[str, int]:
    return {"start": start // times.SECOND, "end": end // times.SECOND}
