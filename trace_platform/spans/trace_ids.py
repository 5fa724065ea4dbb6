"""Trace ids as people paste them: from logs, propagation headers and other tools' links."""

import re

from trace_platform.errors import InvalidInputError

_LONGEST_TEXT = 10_000
_WRAPPING = " \t\r\n\ufeff\u200b\\\"'`\u2018\u2019\u201c\u201d()[]{}<>,;."
_ID = "([0-9a-f]{32}|[0-9a-f]{16})"
_SPAN = "[0-9a-f]{16}"
# In each form, the group is the trace's id.
_FORMS = [
    re.compile(form)
    for form in (
        rf"[0-9a-f]{{2}}-([0-9a-f]{{32}})-{_SPAN}-[0-9a-f]{{2}}",  # W3C traceparent
        rf"(?:root=)?1-([0-9a-f]{{8}}-[0-9a-f]{{24}})(?:@{_SPAN})?",  # AWS X-Ray
        rf"{_ID}-{_SPAN}-[01d](?:-{_SPAN})?",  # B3, Sentry
        rf"([0-9a-f]{{32}})-{_SPAN}",  # The same with no sampling decision, and Spring Boot
        r"([0-9a-f]{1,32})(?:(?::|%3a)[0-9a-f]{1,16}){3}",  # Jaeger's uber-trace-id
        r"([0-9a-f]{32})/[0-9]+(?:;o=[01])?",  # Google's X-Cloud-Trace-Context
        rf"\S*/traces?/{_ID}/?(?:[?#]\S*)?",  # A link, or Google's name for a trace
        r"(?:0x)?(-*(?:[0-9a-f]-*){1,32})",  # Hex digits alone, or a UUID
    )
]
_LABELLED = re.compile(
    r"(?P<label>dd\.trace_id|datadog-trace-id|trace[ ._-]?id|traceparent|cloud-trace-context"
    r"|\btrace|\bb3|\broot(?==1-))"
    r"""(?:[\\"']*\s*(?:=>|[:=])|(?<=id)\s)[\s\\"'\[]*(?P<value>[^\s\\"',;&)\]}]+)"""
)


def parse_trace_id(text: str) -> str:
    """The one trace id that the text gives, as 32 lower-case hex digits.

    The text is an id in one of `_FORMS`, or anything that has one after a label like `trace_id=`.
    """
    lowered = text.lower() if len(text) <= _LONGEST_TEXT else ""
    if alone := _read(lowered):
        return alone
    found = {_read_labelled(*match.groups()) for match in _LABELLED.finditer(lowered)}
    match [*filter(None, found)]:
        case [trace_id]:
            return trace_id
        case []:
            raise InvalidInputError(
                f"{text[:80]!r} is not a trace id: one has up to 32 hex digits."
            )
    raise InvalidInputError(f"{text[:80]!r} has several trace ids. Give one at a time.")


def split_trace_ids(text: str) -> list[str]:
    """Ids that commas separate, or else the one id in a text that has commas of its own."""
    try:
        return [parse_trace_id(each) for each in text.strip().rstrip(",").split(",")]
    except InvalidInputError:
        if not _LABELLED.search(text[:_LONGEST_TEXT].lower()):
            raise
        return [parse_trace_id(text)]


def _read(text: str) -> str | None:
    bare = text.strip().strip(_WRAPPING)
    match = next(filter(None, (form.fullmatch(bare) for form in _FORMS)), None)
    return match[1].replace("-", "").zfill(32) if match else None


def _read_labelled(label: str, value: str) -> str | None:
    if label in ("dd.trace_id", "datadog-trace-id") and re.fullmatch("[0-9]{1,20}", value):
        return f"{int(value):032x}"  # Datadog writes 64-bit ids in decimal.
    if label == "b3":
        return _read(value.partition("-")[0])
    return _read(value)
