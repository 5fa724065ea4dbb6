"""JSON files of traces. Each document's format is told by its keys."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trace_platform.ingest.files import json_documents, records
from trace_platform.ingest.files.json_scanner import Scanner
from trace_platform.ingest.files.records import BrokenRecord, Item, Notice, Origin, Record
from trace_platform.ingest.files.streams import Stream
from trace_platform.ingest.formats import console, fields, jaeger, otlp_json, zipkin
from trace_platform.ingest.formats.fields import FieldError
from trace_platform.ingest.formats.tagged import PlacedSpan

_MAX_ENVELOPES = 8
# On any line, since the first may be a title or the tail of a rotated log.
_OPENING = re.compile(r'^[\s\ufeff\x1e\0]{0,256}(\{\s*["}]|\[\s*[\[\]{]|[\[{]\s*\Z)', re.MULTILINE)
_OTHER_SIGNALS = {"resourceLogs", "resourceMetrics", "resource_logs", "resource_metrics"}


def is_json(head: str) -> bool:
    text = head.lstrip("\ufeff \t\r\n")
    return not text or text[0] in "[{" or _OPENING.search(text) is not None


def read_json(stream: Stream, encoding: str, origin: Origin) -> Iterator[Item]:
    loose_spans: list[PlacedSpan] = []
    loose_size, loose_origin = 0, origin
    scanner = Scanner(stream, encoding)
    for document in json_documents.documents(scanner):
        here = replace(origin, line=document.line)
        if isinstance(document, json_documents.Unreadable):
            yield BrokenRecord(here, document.cause)
            continue
        if not loose_spans:
            loose_size, loose_origin = 0, here
        loose_size += document.size
        for part in _convert(document.value, 0):
            if isinstance(part, PlacedSpan):
                loose_spans.append(part)
            elif isinstance(part, FieldError):
                yield BrokenRecord(here, str(part))
            elif part:
                yield Record(part, here)
        if loose_spans and loose_size >= records.GATHER_BYTES:
            yield Record(zipkin.serialize(loose_spans), loose_origin)
            loose_spans = []
    if loose_spans:
        yield Record(zipkin.serialize(loose_spans), loose_origin)
    if line := scanner.first_repaired_line:
        text = "bytes that are not UTF-8 are stored as U+FFFD, here and wherever else they occur"
        yield Notice(replace(origin, line=line), text)


def _convert(value: Any, depth: int) -> Iterator[bytes | PlacedSpan | FieldError]:
    """Requests, single spans that are still to be gathered into one, and what was wrong."""
    inner: list[tuple[Any, Any]] = []
    try:
        if depth > _MAX_ENVELOPES:
            raise FieldError("envelopes and arrays are nested too deeply")
        if isinstance(value, list):
            inner = list(enumerate(value))
        elif otlp_json.is_request(fields.mapping(value)):
            yield otlp_json.convert(value)
        elif jaeger.is_trace(value):
            yield jaeger.convert(value)
        elif zipkin.is_span(value):
            yield zipkin.read_span(value)
        elif console.is_span(value):
            yield console.read_span(value)
        elif otlp_json.is_resource_spans(value):
            yield otlp_json.convert({"resourceSpans": [value]})
        else:
            inner = _enveloped(value)
    except FieldError as error:
        yield error
    for step, item in inner:
        for part in _convert(item, depth + 1):
            yield part.under(step) if isinstance(part, FieldError) else part


def _enveloped(document: dict[str, Any]) -> list[tuple[str, Any]]:
    keys = [key for key in json_documents.ENVELOPE_KEYS if document.get(key) is not None]
    if keys or not document:
        return [(key, document[key]) for key in keys]
    if _OTHER_SIGNALS & document.keys():
        raise FieldError("these are OTLP logs or metrics, not traces")
    found = ", ".join(fields.describe(key) for key in list(document)[:5])
    raise FieldError(f"not an OTLP request, a Jaeger trace or a single span (its keys: {found})")
