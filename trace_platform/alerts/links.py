"""The link from an alert to example traces."""

import json
import re
from datetime import datetime
from urllib.parse import urlencode

from trace_platform import times
from trace_platform.alerts.evaluation import Labels
from trace_platform.alerts.rules import Rule
from trace_platform.errors import InvalidInputError
from trace_platform.query.traceql.language.parser import parse

_METRICS_FUNCTION = re.compile(r"\|\s*(?:rate|compare|\w+_over_time)\s*\(")
_NOT_OF_SPANS = re.compile(r"p|__.*")
_ENUMS = ("status", "kind", "span:status", "span:kind")


def example_traces(pages_url: str, rule: Rule, labels: Labels, end: datetime) -> str:
    """The search page, showing the spans that the series counted in the steps that fired it."""
    start = end - rule.steps * rule.step - rule.delay - rule.step
    window = {"start": times.rfc3339(start), "end": times.rfc3339(end)}
    tests = [
        _equals(key, text) for key, text in labels if text and not _NOT_OF_SPANS.fullmatch(key)
    ]
    spans = _counted_spans(rule.query)
    query = f"{spans} | {{ {' && '.join(tests)} }}" if tests else spans
    if not _is_valid(query):
        query = spans
    return f"{pages_url.rstrip('/')}/ui/search?{urlencode({'q': query, **window})}"


def _counted_spans(query: str) -> str:
    """All before the first metrics function. In arithmetic between series, the first one's."""
    for function in _METRICS_FUNCTION.finditer(query):
        spans = query[: function.start()].strip()
        while not _is_valid(spans) and spans and spans[0] != "{":
            spans = spans[1:].lstrip()
        if _is_valid(spans):
            return spans
    return "{ }"


def _equals(key: str, text: str) -> str:
    """A label is text, so one that reads as a number or a boolean may have been either."""
    if key in _ENUMS:
        return f"{key} = {text}"
    as_text = f"{key} = {json.dumps(text, ensure_ascii=False)}"
    is_attribute = "." in key
    if is_attribute and re.fullmatch(r"-?\d+(\.\d+)?|true|false", text):
        return f"({as_text} || {key} = {text})"
    return as_text


def _is_valid(query: str) -> bool:
    try:
        parse(query)
    except InvalidInputError:
        return False
    return True
